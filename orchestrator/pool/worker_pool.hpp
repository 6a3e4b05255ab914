#pragma once

#include "lib/run/run_round.hpp"
#include "orchestrator/pool/job_tracker.hpp"

namespace shardtrain {

/// The callbacks through which a pool reports to the run that gives it tasks.
class PoolClient {
 public:
  PoolClient() = default;
  PoolClient(const PoolClient&) = delete;
  PoolClient& operator=(const PoolClient&) = delete;
  virtual ~PoolClient() = default;

  /// The pool calls this before each wait. `samples_done` counts within the present tasks.
  virtual void on_poll(TaskKind kind, int64_t samples_done) = 0;
  /// Throws an InputError if the result is unfit, which fails its attempt.
  virtual void accept(const Task& /*task*/, const Result& /*result*/) {}
  /// Returns into how many parts the workers should sum the results that arrive, or 0.
  [[nodiscard]] virtual int early_parts() const { return 0; }
  virtual void on_lost_task(const LostTask& lost) = 0;
  virtual void on_retry(const Task& task, const FailedAttempt& attempt, int failures) = 0;
  /// Throws the error for a task that will not be retried.
  [[noreturn]] virtual void give_up(const Task& task, const FailedAttempt& attempt, int failures) = 0;
};

/// Runs tasks on the available workers, and retries those that fail.
class WorkerPool {
 public:
  /// `client`, `claim` and `timer` must outlive the pool. `timer` may be null. The destructor ends the jobs.
  WorkerPool(PoolClient& client, const WorkDir& work, const Claim& claim, const LaunchConfig& launch,
             JobTimer* timer);

  /// Sets how many jobs may run at once. The initial limit is 1.
  void resize(int jobs);
  /// Returns the results in the order of the tasks. `later` is what the tasks after these will read.
  std::vector<Result> run(const std::vector<Task>& tasks, std::vector<SampleRange> later);
  /// Gives these tasks to workers that validation or an epoch's end leaves idle. What becomes of them shows
  /// in the next run() of another kind, if that is given the same tasks.
  void expect(ExpectedTasks expected);
  [[nodiscard]] bool is_ahead(const std::string& task_id) const { return queue_.is_ahead(task_id); }
  /// Dismisses the workers that have begun a round which will not take place.
  void dismiss_workers_ahead();
  /// Drops the unfinished tasks, and ignores any later results or failures of them.
  void abandon_tasks();

  JobTracker& jobs() { return jobs_; }
  [[nodiscard]] const JobTracker& jobs() const { return jobs_; }

 private:
  struct Arrival : JobResult {
    double seconds_late = 0;
    bool is_visible = false;
  };

  void handle_events(const JobTracker::Events& events);
  /// Returns whether the task is ahead. It then counts as complete, so that nobody gets it again.
  bool put_off(const std::string& task_id);
  /// Completes the task if the result's weights are visible here, and returns whether the wait is over.
  bool try_to_accept(Arrival& arrival, double seconds_watched);
  void accept_arrivals();
  [[nodiscard]] bool has_backlog() const { return queue_.waiting() > 0; }
  void recall_needless_workers();
  void hand_out_tasks(TaskKind kind);
  /// Decides who hands over a task, and tells those who get none of the new `orders`.
  void plan_stops(std::vector<TaskQueue::Worker> workers, std::map<std::string, Order>& orders);
  /// Throws if the task is not to be tried again.
  void handle_failure(const FailedAttempt& attempt);

  PoolClient* client_;
  WorkDir work_;
  LaunchConfig launch_;
  JobTracker jobs_;
  TaskQueue queue_;
  std::vector<Arrival> arrivals_;
  ExpectedTasks expected_;
  JobTracker::Events ahead_;  ///< The events of expected tasks wait here for their own run().
  Stopwatch since_plan_;
  std::map<std::string, std::string> script_errors_;  ///< Each task's id maps to its last error.
  WatchClock watch_{/*longest_step=*/2 * longest_wait.count()};
  int size_ = 1;
};

}  // namespace shardtrain
