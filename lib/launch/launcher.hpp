#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/base/clock.hpp"

namespace shardtrain {

enum class JobState : std::uint8_t { pending, running, suspended, ended };

/// Why a job ended, which decides whether its task has used up an attempt.
enum class Ending : std::uint8_t {
  never_queued,
  completed,
  crashed,  ///< Its program failed, or could not be started.
  out_of_memory,
  out_of_time,
  taken_away,  ///< Preempted, cancelled, or lost with its node.
  unknown,
};

struct JobStatus {
  std::string job;  ///< This run's name for it.
  std::string id;   ///< What its scheduler, or `kill`, calls it.
  JobState state = JobState::pending;
  std::string detail;  ///< Why it waits; or, once it has ended, what completes "job 18_3 ...".
  Ending ending = Ending::unknown;

  bool operator==(const JobStatus&) const = default;
};

/// Starts and watches the jobs that workers run in. It knows nothing of tasks, and no method but wait()
/// blocks. Destroying it ends the jobs that are left.
class Launcher {
 public:
  Launcher() = default;
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  virtual ~Launcher() = default;

  /// Asks for up to `count` workers, and returns the names of the jobs that it now tries to start.
  virtual std::vector<std::string> submit(int count) = 0;
  /// The jobs whose status has changed. A name that submit() did not give is a job that has been adopted.
  virtual std::vector<JobStatus> poll() = 0;
  virtual void cancel(const std::string& job) = 0;
  /// Says that a job is about to end, and whether the reason is known already.
  virtual void expect_end(const std::string& /*job*/, bool /*is_explained*/) {}
  /// Keeps new jobs off a host, where it can.
  virtual void avoid(const std::string& /*host*/) {}
  /// Lets the jobs outlive this object, where they can, for another orchestrator to adopt.
  virtual void leave_jobs() {}

  /// Says that a job's worker has a new order.
  virtual void nudge(const std::string& job) = 0;
  /// Returns when it is time to look for workers' reports again.
  virtual void wait() = 0;
};

/// The longest that Launcher::wait() takes.
constexpr Seconds longest_wait{0.2};

}  // namespace shardtrain
