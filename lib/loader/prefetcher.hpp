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

/// Keeps in memory as many of the next pieces as a budget allows, reading them in a background thread.
class Prefetcher {
 public:
  using Load = std::function<SampleBuffer(const SampleRange&, const std::stop_token&)>;

  struct Piece {
    SampleRange range;
    int64_t bytes = 0;
  };

  struct Plan {
    std::vector<Piece> pieces;  ///< The pieces are in the order of their use.
    int64_t budget_bytes = 0;   ///< The front piece is loaded even if it alone exceeds this.
  };

  /// If `reads_ahead` is false, there is no thread, and front() does the reading.
  Prefetcher(Load load, bool reads_ahead);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// Sets the plan. A known piece, or the tail of one, is not read again; the part before the tail is freed.
  void expect(const Plan& plan);
  [[nodiscard]] Plan expected() const;

  /// Waits for the first piece, and meanwhile regularly calls `while_waiting`, which may throw. If reading
  /// the piece failed, rethrows the reader's exception; the next call tries again.
  std::pair<SampleRange, SampleBuffer> front(const std::function<void()>& while_waiting = [] {});
  void pop();

 private:
  struct Slot {
    Piece piece;
    SampleRange loaded = piece.range;  ///< The loaded range stays whole when `piece` is shortened.
    std::optional<SampleBuffer> samples;
    std::exception_ptr failure;
    std::stop_source unwanted;

    [[nodiscard]] bool is_done() const { return samples || failure; }
    [[nodiscard]] bool ends_with(const SampleRange& range) const;
    void shorten_to(const Piece& end);
  };

  // The callers of the next three functions must hold mutex_.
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
