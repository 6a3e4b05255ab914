#pragma once

#include <map>
#include <optional>
#include <vector>

#include "lib/loader/read_plan.hpp"
#include "lib/loader/sample_reader.hpp"
#include "lib/plan/sample_order.hpp"

namespace shardtrain {

/// A worker's source of batches. It outlives a task, so that it can read ahead for the next task.
class Feed {
 public:
  /// `setup` must outlive the feed.
  explicit Feed(const Setup& setup);

  void begin(const SampleRange& task, const std::vector<SampleRange>& upcoming);
  /// Returns a pointer for each column to the task's next `count` samples. The samples are valid until the
  /// next call of any method, and must not be changed, because they may be returned again. Throws an
  /// InputError for a bad value among them. Calls `while_waiting` as Prefetcher::front does.
  std::vector<std::byte*> next(int64_t count, const std::function<void()>& while_waiting = [] {});
  /// Describes the task's first extreme value if it came before `position`, or returns an empty string.
  [[nodiscard]] std::string extreme_before(int64_t position) const {
    return extreme_ && extreme_->first < position ? extreme_->second : "";
  }
  /// Frees the task's last buffer if it is used up, so that the reader can continue.
  void end();
  /// Returns how long next() has waited for reads since begin().
  [[nodiscard]] double waited_seconds() const { return waited_seconds_; }

 private:
  SampleBuffer load(const SampleRange& range, const std::stop_token& stop);
  SampleBuffer read(const SampleRange& range, const std::stop_token& stop);
  /// Replaces next() under --null-data.
  std::vector<std::byte*> repeat(int64_t count);
  void replan();
  void release_if_used_up();
  /// Returns the piece that holds the next sample.
  const std::pair<SampleRange, SampleBuffer>& current(const std::function<void()>& while_waiting);
  void note_faults(const SampleRange& piece, const SampleBuffer& samples, int64_t count);

  const Setup* setup_;
  ReadPlanner planner_;
  // Only load() and read() use the next five members, in the reader thread if there is one.
  SampleReader train_reader_;
  SampleReader valid_reader_;
  std::map<Stream, SampleOrder> orders_;
  std::vector<std::pair<SampleRange, SampleBuffer>> kept_;  ///< Validation data is kept for later epochs.
  int64_t room_to_keep_;

  SampleRange rest_;  ///< The task has these samples left.
  std::vector<SampleRange> upcoming_;
  std::size_t pieces_since_plan_ = 0;
  std::optional<std::pair<SampleRange, SampleBuffer>> current_;
  std::vector<std::vector<std::byte>> joined_;  ///< A batch that spans pieces is copied here.
  std::map<Split, SampleBuffer> repeated_;
  double waited_seconds_ = 0;
  std::optional<std::pair<int64_t, std::string>> extreme_;
  Prefetcher prefetcher_;
};

}  // namespace shardtrain
