#pragma once

#include <atomic>

#include "averager/dense/early_sums.hpp"
#include "lib/base/ticker.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// Merges parts for a worker. While the worker still trains, a thread sums its part of the results so far.
class PartMerger {
 public:
  explicit PartMerger(WorkDir work) : work_(std::move(work)) {}
  PartMerger(const PartMerger&) = delete;
  PartMerger& operator=(const PartMerger&) = delete;
  ~PartMerger() { stop(); }

  /// Must be told of each task that the worker begins.
  void note(const Task& task);
  /// Works like merge_part(), but goes on from the early sums.
  void merge(const MergePart& part, const fs::path& output, const std::function<void()>& after_slice);

 private:
  void fold(const MergePart& so_far, int number);
  void stop();

  WorkDir work_;
  std::pair<int64_t, std::optional<int>> followed_;  ///< The thread sums this round's part.
  // Only the thread uses the next three fields while it runs.
  MergeRequest folded_;
  EarlySums early_;
  bool has_failed_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::optional<Ticker> ticker_;
};

}  // namespace shardtrain
