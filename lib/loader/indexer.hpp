#pragma once

#include <string>
#include <vector>

#include "lib/config/config_file.hpp"
#include "lib/plan/data_index.hpp"

// Faults are InputErrors that name the line of the config.
namespace shardtrain {

/// The files that names and globs stand for, in natural order.
std::vector<std::string> find_files(const ConfigFile& file, const std::vector<std::string>& typed,
                                    const ConfigNode& place);

/// Reads the metadata of the files for a split's inputs and targets. `key` is the split's.
DataIndex index_files(const ConfigFile& file, const SplitConfig& split, const std::string& key,
                      const std::vector<std::string>& paths);

}  // namespace shardtrain
