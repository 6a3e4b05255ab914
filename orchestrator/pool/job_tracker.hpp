#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/base/log.hpp"
#include "lib/config/launch_config.hpp"
#include "lib/launch/launcher.hpp"
#include "lib/protocol/mailbox.hpp"
#include "lib/protocol/messages.hpp"
#include "lib/report/history/job_timer.hpp"
#include "lib/run/claim.hpp"
#include "orchestrator/pool/host_health.hpp"
#include "orchestrator/pool/pool_status.hpp"
#include "orchestrator/pool/task_queue.hpp"

namespace shardtrain {

/// An attempt at a task that gave no result, perhaps through the task's own fault.
struct FailedAttempt {
  std::string task_id;
  std::string job;
  std::string host;
  Failure failure;
  bool is_unexplained = false;  ///< The cause is unknown, and may have been preemption.
};

/// A task that was lost with its worker, through no fault that would use up an attempt.
struct LostTask {
  Task task;
  std::string host;
  std::string cause;
};

struct JobResult {
  std::string job;
  Result result;
};

struct HandOver {
  std::string task_id;
  int64_t samples_done;
};

/// Tracks the jobs and their workers: which are present, which are busy, and which must be replaced.
class JobTracker {
 public:
  struct Events {
    std::vector<JobResult> results;
    std::vector<HandOver> hand_overs;
    std::vector<FailedAttempt> failed_attempts;
    std::vector<LostTask> lost_tasks;
    std::vector<std::string> departures;  ///< These workers are gone.
  };

  /// Adopts the jobs that an earlier orchestrator has left. `claim` and `timer` must outlive the tracker.
  /// `timer` may be null.
  JobTracker(WorkDir work, const Claim& claim, const LaunchConfig& launch, JobTimer* timer);
  JobTracker(const JobTracker&) = delete;
  JobTracker& operator=(const JobTracker&) = delete;
  /// Ends the jobs, unless another process has taken over the run and its jobs.
  ~JobTracker();

  /// Waits briefly, and returns what jobs and workers have done. Throws if workers keep failing to start.
  Events poll_events();
  /// Returns the workers that can be relied on, each with its task if it has one. A script that may still be
  /// running in another job is listed too, under no worker's name, and so is a task that is being written.
  [[nodiscard]] std::vector<TaskQueue::Worker> workers() const;
  /// Sends each of the named workers its order.
  void order(std::map<std::string, Order> orders);
  /// Tells a worker to hand over its task once this many of the task's samples are done.
  void stop_at(const std::string& worker_name, int64_t samples);
  /// Tells a worker to drop a task that is no longer needed.
  void recall(const std::string& worker_name);
  /// Ignores the outcome of writes that are no longer needed, as those fail once their round is pruned.
  void ignore_writes(const std::function<bool(const std::string& task_id)>& is_needless);
  /// Counts a failure that was the host's fault, and not the task's.
  void blame(const std::string& host);
  /// Submits or dismisses jobs to have `size` of them, but submits only while fewer than `needed` will stay.
  void keep_size(int size, int needed);
  void dismiss(const std::string& worker_name) { dismiss(job_of(worker_name)); }
  /// Dismisses the worker if it has had a task before this round, and returns whether it has.
  bool dismiss_if_older(const std::string& worker_name, int64_t round);
  /// Does the same with all workers. Jobs that have not started keep their place in the queue.
  void dismiss_older_workers(int64_t round);
  /// Ends all jobs, giving workers a moment to leave by themselves.
  void shut_down();
  void leave_jobs() {
    if (launcher_) launcher_->leave_jobs();
  }

  [[nodiscard]] std::vector<JobView> view() const;
  /// A job's log is named after the scheduler's id, which is kept after the job has ended.
  [[nodiscard]] fs::path log_of(const std::string& job_name) const;
  /// Returns "  log: PATH" and the log's last lines.
  [[nodiscard]] std::string describe_log(const std::string& job_name) const;
  /// Logs that a worker joins or leaves: at info level on a cluster, and at debug level on one host.
  void log_change(const std::string& line) const { launch_.is_local() ? log_debug(line) : log_info(line); }

 private:
  /// A task that has ended with a result or a hand-over.
  struct Outcome {
    Task task;
    std::string task_id;
    int64_t order;
    std::optional<Result> result;
    int64_t samples_done;
    double age = 0;
    bool is_needless = false;
  };
  struct Worker {
    std::string name;
    Mailbox orders;
    WorkerStatus report;
    int64_t last_order = 0;
    std::optional<Task> task;
    std::string task_id;
    int64_t samples_before = 0;  ///< Other workers have trained this many samples of the task.
    std::optional<int64_t> stop_at;
    std::optional<int64_t> first_round;
    std::optional<Outcome> unwritten;
    bool is_recalled = false;  ///< The flag stays set until the worker acknowledges the recall.
    // The next durations are in seconds, as counted by watch_.
    double task_age = 0;
    double silence = 0;  ///< The worker has sent nothing, or made no progress, for this long.
    std::optional<double>
        ignored_since;  ///< This was `silence` when the stalled worker could first be blamed.

    void assign(const Order& order) {
      task = order.task;
      if (task && !first_round) first_round = task->round;
      task_age = 0;
      task_id = task ? task->id() : "";
      samples_before = order.samples_done;
      stop_at = order.stop_at;
    }
    [[nodiscard]] bool has_work() const { return task || unwritten; }
  };
  struct Job {
    JobStatus status;
    std::optional<Worker> worker;  ///< The job has a worker from the first status until the worker is gone.
    bool is_dismissed = false;
    bool is_cancelled = false;
    double seconds_starting = 0;
    double seconds_leaving = 0;
    // The next fields are needed to judge how the job ended.
    std::string host;  ///< The host is empty if no worker has reported.
    std::optional<Task> unfinished;
    bool has_announced_exit = false;
    bool has_trained = false;
  };

  void handle_status(const std::string& worker_name, const WorkerStatus& report);
  void register_worker(Job& job, const std::string& worker_name, const WorkerStatus& report);
  void handle_outcome(Job& job);
  /// Passes on a result or a hand-over, once the worker has written it.
  void handle_written(Job& job);
  void handle_job_state(const JobStatus& status);
  void handle_end(const JobStatus& status);
  void handle_failed_start(const JobStatus& status);
  void fail_if_nothing_starts() const;
  void count_silence(bool heard_anyone);
  void give_up_on(Job& job);
  void forget_stuck_jobs();
  void watch_start(Job& job, double watched);
  void watch_exit(Job& job, double watched);
  Job& job_of(const std::string& worker_name) {
    return jobs_.at(worker_name.substr(0, worker_name.rfind('-')));
  }
  /// Tells the job timer what the job is doing now.
  void record_activity(const Job& job) const;
  void note_lost_task(const Job& job, const std::string& cause);
  void retire_worker(Job& job);
  void deregister(const std::string& worker_name);
  /// Numbers the order, and notes it as the worker's current one.
  void note_order(Job& job, Order& order);
  void dismiss(Job& job);
  [[nodiscard]] bool is_stalled(const Job& job) const;
  [[nodiscard]] std::string label(const Job& job) const;

  WorkDir work_;
  const Claim* claim_;
  LaunchConfig launch_;
  JobTimer* timer_;
  std::unique_ptr<Launcher> launcher_;
  Mailbox reports_;
  std::map<std::string, Job> jobs_;
  std::map<std::string, std::string> ids_;  ///< The keys are the names of jobs.
  std::set<std::string> deregistered_;
  /// These script tasks have just lost their worker to a sudden end, and their processes may still be
  /// stopping.
  std::map<std::string, Stopwatch> orphaned_scripts_;
  Events events_;
  WatchClock watch_{/*longest_step=*/2 * longest_wait.count()};
  int failed_starts_ = 0;  ///< This many jobs in a row have failed before their worker reported.
  Stopwatch since_failed_start_;
  JobStatus last_failed_start_;
  HostHealth hosts_;
};

}  // namespace shardtrain
