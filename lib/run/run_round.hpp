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
  /// Returns the number of retries since the last call, and resets the count.
  virtual int take_retries() { return 0; }
};

/// Runs the trial step, and returns its result once `run` has accepted it.
TrialResult run_trial(Run& run, Executor& executor);
/// Trains, merges, validates and commits the next round. Redoes any work whose files turn out to be damaged.
void run_round(Run& run, Executor& executor);
/// If the run is a script's and has finished, runs what follows the script's loop over the epochs.
void finish_script(Run& run, Executor& executor);

}  // namespace shardtrain
