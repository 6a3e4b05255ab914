#pragma once

#include <vector>

#include "lib/run/run.hpp"

namespace shardtrain {

/// Does a round's work: with a pool of workers and the averager program, or within one process.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Returns the results in the order of the tasks. `later` is what the tasks after these will read.
  virtual std::vector<Result> run(const std::vector<Task>& tasks, std::vector<SampleRange> later) = 0;
  virtual MergeSummary merge(const MergeRequest& request) = 0;
  /// Failed attempts since the last call.
  virtual int take_retries() { return 0; }
};

/// Has the trial step done, and returns its result once `run` has accepted it.
TrialResult run_trial(Run& run, Executor& executor);
/// Trains, merges, validates and commits the next round. It does again whatever it finds damaged.
void run_round(Run& run, Executor& executor);

}  // namespace shardtrain
