#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/process.hpp"
#include "lib/config/launch_config.hpp"
#include "lib/launch/launcher.hpp"

namespace shardtrain {

using Words = std::vector<std::string>;

struct JobRequest {
  std::string name;    ///< In the queue.
  int array_size = 0;  ///< Elements count from 1. 0: no array.
  JobConfig resources;
  int ranks = 0;                  ///< Of an MPI job, whose `resources` are those of one rank.
  std::string log = "/dev/null";  ///< For the scheduler's own messages. It may hold Dialect::index_in_log.
  Words avoided_hosts;
  std::string after;  ///< The id of a job that must end first.
};

/// A job, or an element of an array, as the queue lists it.
struct QueueEntry {
  std::string name;
  int index = 0;           ///< 0 outside arrays.
  JobStatus status;        ///< Without `job`.
  bool is_parked = false;  ///< It has ended, but stays in the queue until it is cancelled.

  [[nodiscard]] bool is_in_queue() const { return status.state != JobState::ended || is_parked; }
};

struct Submission {
  enum class Reply : std::uint8_t {
    accepted,
    unsure,  ///< It may have been accepted.
    array_too_large,
    queue_full,
    refused,
  };
  Reply reply;
  std::string id;
};

/// How to talk to one batch system. It makes commands and reads their output, and runs nothing.
class Scheduler {
 public:
  /// The differences that are mere spelling. Patterns are regular expressions.
  struct Dialect {
    std::string name;
    Words submit;
    std::string cancel;
    std::string directive;
    std::string id_variable;
    std::string index_variable;
    std::string index_in_log;
    std::string element_id;        ///< A format, of the array's id and the index.
    std::string reserved_options;  ///< Those that would hide a job from its run.
    // In the output of `submit`:
    std::string accepted;  ///< Captures the id.
    std::string array_too_large;
    std::string queue_full;
    std::string unreachable;
  };

  Scheduler(Dialect dialect, LaunchConfig launch)
      : dialect_(std::move(dialect)), launch_(std::move(launch)) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  virtual ~Scheduler() = default;

  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  [[nodiscard]] const LaunchConfig& launch() const { return launch_; }

  /// The first lines of a job's script. They leave out `after`, so that one script serves a chain of jobs.
  [[nodiscard]] std::string script_header(const JobRequest& request) const;
  /// `script` is stored at `script_file` as well. Throws an InputError for scheduler_args that cannot work.
  [[nodiscard]] Command submit(const JobRequest& request, const std::string& script,
                               const fs::path& script_file) const;
  [[nodiscard]] Submission read_submission(const CommandOutcome& outcome) const;
  [[nodiscard]] bool says_queue_is_full(const std::string& text) const;
  [[nodiscard]] std::string element_id(const std::string& array_id, int index) const;
  [[nodiscard]] Command cancel(const Words& ids) const;

  /// One command that lists at least all jobs whose names begin with `prefix`.
  [[nodiscard]] virtual Command query(const std::string& prefix) const = 0;
  /// Nothing if the query failed, which is not an empty queue.
  [[nodiscard]] virtual std::optional<std::vector<QueueEntry>> read_query(
      const CommandOutcome& outcome) const = 0;

  /// A command that tells more than the queue does about a job that is in it, or has left it.
  [[nodiscard]] virtual std::optional<Command> explain(const std::string& /*id*/,
                                                       bool /*is_in_queue*/) const {
    return std::nullopt;
  }
  /// Returns `status` with what the explanation adds; nothing if there is none yet.
  [[nodiscard]] virtual std::optional<JobStatus> read_explanation(const JobStatus& /*status*/,
                                                                  const CommandOutcome& /*outcome*/) const {
    return std::nullopt;
  }

 protected:
  /// One item for each directive.
  [[nodiscard]] virtual std::vector<Words> options(const JobRequest& request) const = 0;
  /// Whether something would override the script's directives, so that they belong on the command line.
  [[nodiscard]] virtual bool overrides_directives(const JobRequest& /*request*/) const { return false; }
  [[nodiscard]] virtual Words dependency(const std::string& id) const = 0;
  /// Without the variables of a job that this process may be in.
  static Command command(Words words);

 private:
  Dialect dialect_;
  LaunchConfig launch_;
};

std::unique_ptr<Scheduler> make_slurm(const LaunchConfig& launch);
std::unique_ptr<Scheduler> make_lsf(const LaunchConfig& launch);
std::unique_ptr<Scheduler> make_grid_engine(const LaunchConfig& launch);
/// The scheduler behind `launch.launcher`, which must not be local.
std::unique_ptr<Scheduler> make_scheduler(const LaunchConfig& launch);

/// Without an id, or with 0, some schedulers cancel all of the user's jobs.
inline bool is_job_id(std::string_view id) { return !id.empty() && id.front() >= '1' && id.front() <= '9'; }
/// "4:00:00", rounded up.
std::string hours_minutes_seconds(double seconds);
/// How a job ended whose script did, with a shell's status: above 128 for a signal.
JobStatus ended_with_status(JobStatus status, int code);
JobStatus ended(JobStatus status, Ending ending, std::string detail = "");

}  // namespace shardtrain
