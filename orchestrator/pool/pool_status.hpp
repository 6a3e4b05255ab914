#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/json.hpp"
#include "lib/launch/launcher.hpp"

namespace shardtrain {

/// A job as `orchestrate status` shows it.
struct JobView {
  std::string name;
  std::string id;
  std::string host;
  std::string state;
  std::string detail;  ///< The text names the job's task, or says why the job waits.
  std::optional<double> seconds_left;
};
SHARDTRAIN_RECORD(JobView, name, id, host, state, detail, seconds_left)

inline JobView view_of(const JobStatus& status) {
  const char* state = status.state == JobState::pending     ? "pending"
                      : status.state == JobState::running   ? "running"
                      : status.state == JobState::suspended ? "suspended"
                                                            : "failed";
  return {.name = status.job, .id = status.id, .state = state, .detail = status.detail};
}

/// A live orchestrator keeps this record on disk for `orchestrate status`.
struct PoolStatus {
  int64_t claim = 0;
  int epochs = 0;
  double fraction_done = 0;
  std::optional<double> samples_per_second;
  std::optional<double> seconds_left;
  std::vector<JobView> jobs;
};
SHARDTRAIN_RECORD(PoolStatus, claim, epochs, fraction_done, samples_per_second, seconds_left, jobs)

}  // namespace shardtrain
