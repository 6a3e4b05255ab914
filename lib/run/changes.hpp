#pragma once

#include <string>
#include <vector>

#include "lib/config/config.hpp"
#include "lib/protocol/work_dir.hpp"
#include "lib/run/commit.hpp"

// What differs between a stored run and the command that resumes it.
namespace shardtrain {

/// A setting, or a fact about the data.
struct SetupChange {
  std::string key;
  std::string description;  ///< "train.batch_size: 64 -> 32"
  bool allows_resume;
};

/// The key of a change of the files' paths, which may be a move or other data.
constexpr const char* data_files_key = "data files";

std::vector<SetupChange> compare_setups(const Setup& before, const Setup& after);
/// With the settings that record_changes() was last given. Leaves out those that a setup stores.
std::vector<SetupChange> compare_launches(const WorkDir& work, const LaunchConfig& after);

/// Adds the changes, which take effect after `last`, to the run's list of them.
void record_changes(const WorkDir& work, const Commit& last, const std::vector<SetupChange>& changes,
                    const LaunchConfig& launch);
/// `config`, which a stored setup has given, with the launch settings of the last start, but for shell code.
Config with_recorded_launch(const WorkDir& work, const Config& config);

}  // namespace shardtrain
