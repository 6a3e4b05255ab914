#pragma once

#include <string>
#include <vector>

#include "lib/config/config_file.hpp"
#include "lib/plan/data_index.hpp"

// These functions report faults as InputErrors that name the line of the config.
namespace shardtrain {

/// Returns the files that the names and globs match. Each glob's matches are in natural order.
std::vector<std::string> find_files(const ConfigFile& file, const std::vector<std::string>& typed,
                                    const ConfigNode& place);

/// Reads the files' metadata for a split's inputs and targets. `key` is the split's config key.
DataIndex index_files(const ConfigFile& file, const SplitConfig& split, const std::string& key,
                      const std::vector<std::string>& paths);

}  // namespace shardtrain
