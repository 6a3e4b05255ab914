#pragma once

#include <memory>
#include <vector>

#include "lib/run/run_round.hpp"
#include "orchestrator/pool/job_tracker.hpp"
#include "orchestrator/pool/task_queue.hpp"

namespace shardtrain {

/// Gets tasks done on whatever workers there are, and tries again what fails.
class WorkerPool : public Executor {
 public:
  /// `run` and `console` must outlive the pool.
  WorkerPool(Run& run, std::unique_ptr<Launcher> launcher, Console& console);

  /// Sets the most jobs at once, which starts as 1.
  void resize(int jobs);
  std::vector<Result> run(const std::vector<Task>& tasks, std::vector<SampleRange> later) override;
  MergeSummary merge(const MergeRequest& request) override;
  void warn(const std::string& message) override { console_->warn(message); }
  int take_retries() override { return std::exchange(retries_, 0); }

  JobTracker& jobs() { return jobs_; }

 private:
  struct Arrival {
    Result result;
    double seconds_late = 0;
  };

  /// Returns nothing, with a warning, if the averager has to do it after all.
  std::optional<MergeSummary> merge_in_parts(const MergeRequest& request, int parts);
  /// Gives up the unfinished tasks, and ignores whatever their workers go on to say of them.
  void abandon_tasks();
  void handle_events(const JobTracker::Events& news);
  /// Completes the tasks whose results' weights can be seen from here.
  void accept_arrivals();
  void recall_needless_workers();
  void hand_out_tasks(TaskKind kind);
  /// Throws if the task is not to be tried again.
  void handle_failure(const FailedAttempt& attempt);
  void show(const Progress& progress);

  Run* run_;
  LaunchConfig launch_;
  Console* console_;
  JobTracker jobs_;
  TaskQueue queue_;
  std::vector<Arrival> arrivals_;
  WatchClock watch_{/*longest_step=*/2 * longest_wait.count()};
  int size_ = 1;
  int retries_ = 0;
  int64_t samples_shown_ = 0;  ///< Of the last tasks that were no parts of a merge.
  std::optional<Stopwatch> since_status_;
};

}  // namespace shardtrain
