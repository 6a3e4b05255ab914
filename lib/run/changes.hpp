#pragma once

#include <string>
#include <vector>

#include "lib/config/config.hpp"
#include "lib/protocol/work_dir.hpp"
#include "lib/run/commit.hpp"

// These functions find what differs between a stored run and the command that resumes it.
namespace shardtrain {

/// A change to a setting or to a fact about the data.
struct SetupChange {
  std::string key;
  std::string description;  ///< An example is "train.batch_size: 64 -> 32".
  bool allows_resume;
};

/// A change of the data files' paths has this key. The files may have moved, or may hold other data.
constexpr const char* data_files_key = "data files";

std::vector<SetupChange> compare_setups(const Setup& before, const Setup& after);
/// Compares `after` with the settings last given to record_changes(), except those that a setup stores.
std::vector<SetupChange> compare_launches(const WorkDir& work, const LaunchConfig& after);

/// Appends the changes, which take effect after `last`, to changes.jsonl, and records `launch`.
void record_changes(const WorkDir& work, const Commit& last, const std::vector<SetupChange>& changes,
                    const LaunchConfig& launch);
/// Returns a stored setup's `config` with the launch settings of the last start, except for shell code.
Config with_recorded_launch(const WorkDir& work, const Config& config);

}  // namespace shardtrain
