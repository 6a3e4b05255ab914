#pragma once

#include <deque>
#include <map>
#include <string>

#include "lib/base/files.hpp"
#include "lib/report/history/curve.hpp"
#include "lib/report/history/timeline.hpp"

namespace shardtrain {

/// Records that a process has started or resumed the run.
struct Start {
  double at = 0;
  std::string date;
  std::string host;
  std::string versions;
};
SHARDTRAIN_RECORD(Start, at, date, host, versions)

/// An attempt at a task that gave no result.
struct LostAttempt {
  double at = 0;
  std::string task;
  std::string host;
  std::string cause;
};
SHARDTRAIN_RECORD(LostAttempt, at, task, host, cause)

struct DeviceUse {
  std::int64_t tasks = 0;
  std::int64_t samples = 0;  ///< The device trained these samples in `training_seconds`.
  double training_seconds = 0;
  PhaseSeconds seconds;
};
SHARDTRAIN_RECORD(DeviceUse, tasks, samples, training_seconds, seconds)

/// Holds what the report shows of a run. Its size does not grow with rounds or shards, and no result depends
/// on it. Times are seconds of running, without the pauses between the run's starts.
struct History {
  static constexpr std::size_t most_listed = 100;  ///< Only this many starts and lost attempts are kept.

  double seconds = 0;
  std::map<std::string, Curve> curves;  ///< The keys are TensorBoard tags.
  Timeline timeline;
  std::vector<std::string> lane_hosts;  ///< This holds the latest host of each of the first lanes.
  std::map<std::string, std::map<std::string, DeviceUse>> devices;  ///< The keys are host, then device.
  std::deque<Start> starts;
  std::deque<LostAttempt> setbacks;
  std::int64_t setback_count = 0;

  void add(Start start);
  void add(LostAttempt attempt);
};

/// Returns an empty history if the file is missing. Throws an Error if the file is damaged.
History read_history(const fs::path& file);
std::string encode_history(const History& history);

}  // namespace shardtrain
