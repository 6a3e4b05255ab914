#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/launch/job_script.hpp"
#include "lib/launch/scheduler.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

constexpr int usual_largest_array = 1000;

/// A job that is ready to submit.
struct PreparedJob {
  std::string script;
  fs::path script_file;
  Command command;
};

/// One run's jobs in a scheduler's queue. They are known by their names, which begin with a hash of the work
/// directory's path. So any process can find them, even those whose submission was never answered.
class RunQueue {
 public:
  /// The name, within the run, of the job of `orchestrate submit`.
  static constexpr const char* orchestrator_job = "orchestrator";

  RunQueue(WorkDir work, const LaunchConfig& launch);
  /// The queue that the run in `work` has used, if any.
  static std::optional<RunQueue> recorded_in(const WorkDir& work);

  [[nodiscard]] const Scheduler& scheduler() const { return *scheduler_; }
  [[nodiscard]] Seconds timeout() const { return Seconds(scheduler_->launch().command_timeout); }

  /// Element `i` of the array will be the job `ARRAY_i`.
  [[nodiscard]] PreparedJob prepare_workers(const std::string& array, int size,
                                            const Words& avoided_hosts = {}) const;
  [[nodiscard]] PreparedJob prepare_orchestrator(const std::string& after = "") const;
  [[nodiscard]] std::string name_array(int64_t claim, int64_t serial) const;
  /// Whether a worker's job was queued with the resources and setup that the config has now.
  [[nodiscard]] bool is_up_to_date(const QueueEntry& entry) const {
    return entry.name.ends_with(worker_fingerprint());
  }
  /// Puts on disk what a submission needs, and what lets `orchestrate cancel` find it.
  void store(const PreparedJob& job) const;

  [[nodiscard]] Command query() const { return scheduler_->query(prefix_); }
  /// This run's entries, with `status.job` set. Nothing if the query failed.
  [[nodiscard]] std::optional<std::vector<QueueEntry>> read_query(const CommandOutcome& outcome) const;

  // These wait for the scheduler, and go on after an interrupt, so that they can clean up after one.

  /// The entries that are still in the queue. Throws with the scheduler's words if a few tries fail.
  [[nodiscard]] std::vector<QueueEntry> live_entries() const;
  /// Cancels the chosen entries, waits a little for them to go, and returns how many there were.
  int cancel_all(
      const std::function<bool(const QueueEntry&)>& is_chosen) const;  // NOLINT(modernize-use-nodiscard)
  [[nodiscard]] CommandOutcome run(const Command& command) const;

 private:
  [[nodiscard]] std::string worker_fingerprint() const;
  [[nodiscard]] PreparedJob prepare(const JobRequest& request, const std::string& commands,
                                    const std::string& script_name) const;

  WorkDir work_;
  std::string prefix_;
  std::shared_ptr<const Scheduler> scheduler_;
};

/// Cancels the workers' jobs that a killed orchestrator has left in a queue, and warns if that fails.
void cancel_leftover_workers(const WorkDir& work);

}  // namespace shardtrain
