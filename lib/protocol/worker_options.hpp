#pragma once

#include <string>

#include "lib/base/json.hpp"

namespace shardtrain {

/// The terms on which a worker serves, which its job script passes on the command line. Durations are
/// seconds.
struct WorkerOptions {
  std::string build;               ///< The orchestrator's.
  bool has_wakeup_socket = false;  ///< On standard input.
  bool needs_libtorch = false;
  bool needs_gpu = false;
  double heartbeat = 10;
  double file_grace = 90;
  double orphan_timeout = 600;
  double rank_timeout = 300;
  double save_interval = 300;
  std::optional<double> time_limit;
  double warning_lead = 0;  ///< What is left of the time limit when a warning signal comes.
};
SHARDTRAIN_RECORD(WorkerOptions, build, has_wakeup_socket, needs_libtorch, needs_gpu, heartbeat, file_grace,
                  orphan_timeout, rank_timeout, save_interval, time_limit, warning_lead)

}  // namespace shardtrain
