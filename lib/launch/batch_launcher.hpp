#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "lib/launch/launcher.hpp"
#include "lib/launch/run_queue.hpp"

namespace shardtrain {

/// Runs workers as job arrays of a batch scheduler. The launcher runs one scheduler command at a time, in the
/// background, so a slow scheduler never holds up training.
class BatchLauncher : public Launcher {
 public:
  /// Waits for the first query of the queue, to adopt the jobs that an earlier orchestrator has left.
  BatchLauncher(RunQueue queue, int64_t claim);
  ~BatchLauncher() override;

  std::vector<std::string> submit(int count) override;
  std::vector<JobStatus> poll() override;
  void cancel(const std::string& job) override;
  void expect_end(const std::string& job, bool is_explained) override;
  void avoid(const std::string& host) override { avoided_hosts_.push_back(host); }
  void leave_jobs() override { leaves_jobs_ = true; }
  void wake(const std::string& /*job*/) override { since_wake_.restart(); }
  void wait() override;

 private:
  struct Job {
    JobStatus status;
    bool is_submitting = false;
    bool was_listed = false;
    bool is_explained = false;
    bool is_unwanted = false;   ///< The job is cancelled after each query that still lists it.
    bool is_forgotten = false;  ///< The caller knows that the job has ended, or never knew of the job.
    std::optional<JobStatus> awaits_explanation;  ///< This is how the job ended, as far as is known.
    bool is_parked = false;
    std::optional<Stopwatch> missing;  ///< The clock starts at the first query that omits the job.
  };
  struct Array {
    std::string name;
    std::vector<std::string> jobs;
  };
  /// A pause that grows with each fruitless try.
  class BackOff {
   public:
    explicit BackOff(double shortest) : shortest_(shortest) {}
    [[nodiscard]] bool is_over() const { return since_.seconds() >= pause_; }
    void lengthen();
    void shorten() { pause_ = std::min(pause_, shortest_); }
    void clear() { pause_ = 0; }

   private:
    double shortest_;
    double pause_ = 0;
    Stopwatch since_;
  };

  void start_next_command();
  void start(const Command& command, std::function<void(const CommandOutcome&)> then);
  void handle_submission(const Array& array, const CommandOutcome& outcome);
  void handle_query(const CommandOutcome& outcome);
  void note_entry(const QueueEntry& entry);
  void note_absence(Job& job);
  void handle_explanation(const std::string& name, const CommandOutcome& outcome);
  void update(Job& job, const JobStatus& status);
  void warn_once(const std::string& topic, const std::string& message);
  void cancel_remaining_jobs();
  [[nodiscard]] bool has_queued_jobs() const;
  void note_unlisted(const Job& job);

  RunQueue queue_;
  int64_t claim_;
  std::map<std::string, Job> jobs_;
  std::vector<JobStatus> changes_;

  std::optional<RunningCommand> command_;
  std::function<void(const CommandOutcome&)> then_;
  std::optional<Array> next_array_;
  bool is_submitting_ = false;
  bool has_jobs_to_cancel_ = false;
  std::vector<std::string> to_explain_;
  Words unlisted_ids_;                     ///< These job ids were accepted, but no query has listed them.
  std::set<std::string> unlisted_arrays_;  ///< These arrays have had strays since a new job was last listed.
  Words avoided_hosts_;
  BackOff query_pause_;
  BackOff submit_pause_;

  int64_t arrays_ = 0;
  int largest_array_ = usual_largest_array;  ///< The limit is halved when an array is refused as too large.
  int room_in_queue_;  ///< The estimate is halved when the queue is full, and doubled when it accepts.
  bool has_seen_queue_ = false;
  bool has_had_jobs_ = false;
  bool leaves_jobs_ = false;
  std::string last_warning_;
  Stopwatch since_wake_;
};

}  // namespace shardtrain
