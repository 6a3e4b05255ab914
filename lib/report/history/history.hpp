#pragma once

#include <deque>
#include <map>
#include <string>

#include "lib/base/files.hpp"
#include "lib/report/history/curve.hpp"
#include "lib/report/history/timeline.hpp"

namespace shardtrain {

/// A process has taken up the run.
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
  std::int64_t samples = 0;  ///< Trained, in the next field's time.
  double training_seconds = 0;
  PhaseSeconds seconds;
};
SHARDTRAIN_RECORD(DeviceUse, tasks, samples, training_seconds, seconds)

/// What the report tells of a run. Its size does not grow with rounds or shards, and no result depends on it.
/// Times are seconds for which the run has been under way, without the pauses between its starts.
struct History {
  static constexpr std::size_t most_listed = 100;  ///< Of the last starts, and of the last setbacks.

  double seconds = 0;
  std::map<std::string, Curve> curves;  ///< By their tags in TensorBoard.
  Timeline timeline;
  std::vector<std::string> lane_hosts;  ///< The latest of each of the first lanes.
  std::map<std::string, std::map<std::string, DeviceUse>> devices;  ///< By host.
  std::deque<Start> starts;
  std::deque<LostAttempt> setbacks;
  std::int64_t setback_count = 0;

  void add(Start start);
  void add(LostAttempt setback);
};

/// Empty if there is no such file. Throws an Error if it is damaged.
History read_history(const fs::path& file);
std::string encode_history(const History& history);

}  // namespace shardtrain
