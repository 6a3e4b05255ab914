#pragma once

#include <string>
#include <vector>

#include "common/clock.hpp"

namespace shardtrain {

struct JobEnd {
  std::string job;
  std::string cause;  ///< Completes "its worker ...".
};

/// Starts and watches the jobs that workers run in. It knows nothing of tasks.
/// Destroying it ends the jobs that are left.
class Launcher {
 public:
  Launcher() = default;
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  virtual ~Launcher() = default;

  /// Asks for `count` workers, and returns the names of their jobs.
  virtual std::vector<std::string> submit(int count) = 0;
  /// The jobs that have ended since the last call.
  virtual std::vector<JobEnd> poll() = 0;
  virtual void cancel(const std::vector<std::string>& jobs) = 0;

  /// Tells a job's worker that it has a new order, if there is a way to.
  virtual void nudge(const std::string& job) = 0;
  /// Returns after `patience`, or sooner if a worker may have news.
  virtual void wait(Seconds patience) = 0;
};

}  // namespace shardtrain
