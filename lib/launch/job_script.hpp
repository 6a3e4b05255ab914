#pragma once

#include <string>
#include <vector>

#include "lib/config/launch_config.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// `text` as one word for bash, on one line: a line break could begin a scheduler's directive.
std::string bash_word(std::string_view text);

/// The part of a worker's script that is the same under every launcher. `job` and `slot` are bash
/// expressions.
std::string worker_commands(const WorkDir& work, const LaunchConfig& launch, const std::string& job,
                            const std::string& slot);
/// Likewise for the job of `orchestrate submit`.
std::string orchestrator_commands(const WorkDir& work, const JobConfig& job);

/// Applies `redirections`, runs the setup lines and leaves `command` in the array shardtrain_command. Both
/// arguments are bash code.
std::string script_opening(const WorkDir& work, const JobConfig& job, const std::string& redirections,
                           const std::string& command);

/// Whether a worker can be woken through its standard input, which other programs on the way may not pass on.
inline bool has_wakeup_socket(const LaunchConfig& launch) {
  return launch.is_local() && launch.prefix.empty() && launch.ranks == 0;
}

/// Where a job that wrote `log` ran; empty if that is not known.
std::string host_in_log(const fs::path& log);

/// Whether every scheduler and shell takes `path` literally, with no quoting.
bool is_plain_path(const fs::path& path);

}  // namespace shardtrain
