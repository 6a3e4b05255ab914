#pragma once

#include <string>

#include "lib/base/json.hpp"

namespace shardtrain {

/// The settings that a job script passes to its worker on the command line. Durations are in seconds.
struct WorkerOptions {
  std::string build;               ///< This is the orchestrator's build name.
  bool has_wakeup_socket = false;  ///< The worker's standard input is a wake-up socket.
  bool needs_libtorch = false;
  bool needs_gpu = false;
  double heartbeat = 10;
  double file_grace = 90;
  double orphan_timeout = 600;
  double rank_timeout = 300;
  double startup_timeout = 1800;
  double save_interval = 300;
  std::optional<double> time_limit;
  double warning_lead = 0;   ///< A warning signal arrives this long before the time limit.
  std::string early_script;  ///< The worker starts this command at once, unless it is empty.
  std::string script_directory;
};
SHARDTRAIN_RECORD(WorkerOptions, build, has_wakeup_socket, needs_libtorch, needs_gpu, heartbeat, file_grace,
                  orphan_timeout, rank_timeout, startup_timeout, save_interval, time_limit, warning_lead,
                  early_script, script_directory)

}  // namespace shardtrain
