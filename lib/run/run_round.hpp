#pragma once

#include <functional>
#include <vector>

#include "lib/run/run.hpp"

namespace shardtrain {

struct ExpectedTasks {
  std::vector<Task> tasks;
  std::vector<SampleRange> later;                ///< The tasks after these will read this.
  std::function<void(const Result&)> on_result;  ///< The function may be empty, and may expect other tasks.
};

/// Does a round's work: with a pool of workers and the averager program, or within one process.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Returns the results in the order of the tasks. `later` is what the tasks after these will read.
  virtual std::vector<Result> run(const std::vector<Task>& tasks, std::vector<SampleRange> later) = 0;
  /// Says that this request, which has no inputs yet, will probably merge the results of the next run().
  virtual void expect_merge(const MergeRequest& /*request*/) {}
  /// Replaces the tasks that workers may begin ahead, instead of waiting for validation or an epoch's end.
  virtual void expect_tasks(const ExpectedTasks& /*expected*/) {}
  /// Returns whether this is such a task. The next run() then delivers its result, even if that is stored.
  [[nodiscard]] virtual bool has_begun(const std::string& /*task_id*/) const { return false; }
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
