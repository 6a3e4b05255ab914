#pragma once

#include <array>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace shardtrain {

/// A thread's room for the steps of decoding, each of which needs only the output of the one before.
class Scratch {
 public:
  /// Leaves the last result intact, but no earlier one.
  std::span<std::byte> next(std::size_t bytes) {
    std::swap(rooms_[0], rooms_[1]);
    return anew(bytes);
  }

  /// Gives the room of the last result again.
  std::span<std::byte> anew(std::size_t bytes) {
    if (rooms_[0].size() < bytes) {
      rooms_[0] = std::vector<std::byte>();  // so that old and new are not held at once
      rooms_[0].resize(bytes);
    }
    return std::span(rooms_[0]).first(bytes);
  }

 private:
  std::array<std::vector<std::byte>, 2> rooms_;
};

/// Runs the parts of a read that need no call of HDF5 or a plugin, on the thread that adds them and on
/// helpers. Jobs that have not begun when this ends are dropped.
class Decoders {
 public:
  using Job = std::function<void(Scratch&)>;

  Decoders(int threads, std::stop_token stop) : most_helpers_(threads - 1), stop_(std::move(stop)) {}
  Decoders(const Decoders&) = delete;
  Decoders& operator=(const Decoders&) = delete;

  /// Runs the oldest jobs until only `backlog` wait, besides two for each helper. May throw what any job has
  /// thrown.
  void add(Job job, std::size_t backlog = 0);
  /// Makes do with fewer helpers, if their rooms and jobs would take over 256 MiB for chunks of this size.
  void expect_chunks_of(std::size_t bytes);
  /// Returns once all jobs are done, or throws what one has thrown.
  void finish();

  /// Whether the read is no longer wanted.
  [[nodiscard]] bool is_stopped() const { return stop_.stop_requested(); }
  /// That of the thread which adds the jobs.
  Scratch& scratch() { return scratch_; }

 private:
  /// Needs mutex_.
  void run_first(std::unique_lock<std::mutex>& lock, Scratch& scratch);

  void help(const std::stop_token& dismissed);

  std::size_t most_helpers_;
  std::stop_token stop_;
  Scratch scratch_;
  std::mutex mutex_;
  std::condition_variable_any has_job_;
  std::deque<Job> waiting_;
  std::exception_ptr failure_;
  std::vector<std::jthread> helpers_;
};

}  // namespace shardtrain
