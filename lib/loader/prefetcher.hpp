#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "lib/loader/sample_buffer.hpp"
#include "lib/plan/stream.hpp"

namespace shardtrain {

/// Keeps in memory as many of the next pieces as a budget allows, reading them in a thread of its own.
class Prefetcher {
 public:
  using Load = std::function<SampleBuffer(const SampleRange&, const std::stop_token&)>;

  struct Piece {
    SampleRange stretch;
    int64_t bytes = 0;
  };

  struct Plan {
    std::vector<Piece> pieces;  ///< In the order of their use.
    int64_t budget_bytes = 0;   ///< The front piece is loaded even if it alone exceeds this.
  };

  /// Without `reads_ahead` there is no thread.
  Prefetcher(Load load, bool reads_ahead);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// A piece that was expected before is not read again, nor is the end of one, whose start is then freed.
  void expect(const Plan& plan);
  [[nodiscard]] Plan expected() const;

  /// Waits for the first piece. If reading it failed, throws what the reader threw; the next call tries anew.
  /// Meanwhile it calls `while_waiting` now and then, which may throw.
  std::pair<SampleRange, SampleBuffer> front(const std::function<void()>& while_waiting = [] {});
  void pop();

 private:
  struct Slot {
    Piece piece;
    SampleRange loaded = piece.stretch;  ///< Keeps the start that `piece` may lose.
    std::optional<SampleBuffer> samples;
    std::exception_ptr failure;
    std::stop_source unwanted;

    [[nodiscard]] bool is_done() const { return samples || failure; }
    [[nodiscard]] bool ends_with(const SampleRange& stretch) const;
    void shorten_to(const Piece& end);
  };

  // All of these need mutex_.
  [[nodiscard]] std::size_t affordable() const;
  [[nodiscard]] std::shared_ptr<Slot> next_to_load() const;
  void fill(Slot& slot, std::unique_lock<std::mutex>& lock);

  void read_ahead(const std::stop_token& stop);

  Load load_;
  mutable std::mutex mutex_;
  int64_t budget_bytes_ = 0;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<Slot>> queue_;
  std::jthread reader_;
};

}  // namespace shardtrain
