#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "common/task.hpp"
#include "loader/sample_buffer.hpp"

namespace shardtrain {

/// Keeps in memory as many of the next pieces as a budget allows, reading them in a thread of its own.
class Prefetcher {
 public:
  using Load = std::function<SampleBuffer(const Stretch&, const std::stop_token&)>;

  struct Piece {
    Stretch stretch;
    int64_t bytes = 0;
  };

  /// The front piece is loaded even if it alone exceeds the budget. Without `reads_ahead` there is no thread.
  Prefetcher(Load load, int64_t budget_bytes, bool reads_ahead);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// Sets the pieces that will be needed, in order. Those that were expected before are not read again.
  void expect(const std::vector<Piece>& pieces);
  [[nodiscard]] std::vector<Piece> expected() const;

  /// Waits for the first piece. If reading it failed, throws what the reader threw; the next call tries anew.
  /// Meanwhile it calls `while_waiting` now and then, which may throw.
  std::pair<Stretch, SampleBuffer> front(const std::function<void()>& while_waiting = [] {});
  void pop();

 private:
  struct Slot {
    Piece piece;
    std::optional<SampleBuffer> samples;
    std::exception_ptr failure;
    std::stop_source unwanted;

    [[nodiscard]] bool is_done() const { return samples || failure; }
  };

  // All of these need mutex_.
  [[nodiscard]] std::size_t affordable() const;
  [[nodiscard]] std::shared_ptr<Slot> next_to_load() const;
  void fill(Slot& slot, std::unique_lock<std::mutex>& lock);

  void read_ahead(const std::stop_token& stop);

  Load load_;
  int64_t budget_bytes_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<Slot>> queue_;
  std::jthread reader_;
};

}  // namespace shardtrain
