#pragma once

#include "lib/base/process.hpp"
#include "lib/protocol/merge_request.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// An averager that sums a round's first results while the others are still being trained.
class EarlyAverager {
 public:
  /// The inputs of `request` are ignored.
  EarlyAverager(const WorkDir& work, const MergeRequest& request, double timeout);

  void add(const std::string& input, int64_t samples);
  /// Completes the merge, or returns nothing unless `request` only adds inputs to those so far.
  std::optional<CommandOutcome> finish(const MergeRequest& request);

 private:
  MergeRequest request_;
  RunningCommand command_;
};

/// Runs shardtrain-averager on a request whose paths are relative to `work`, beginning with `early` unless
/// that is null. Restarts an averager that is killed, or makes no progress for `timeout` seconds.
MergeSummary run_averager(const WorkDir& work, const MergeRequest& request, double timeout,
                          std::unique_ptr<EarlyAverager> early);

}  // namespace shardtrain
