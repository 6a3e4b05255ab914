#pragma once

#include <string>
#include <vector>

#include "common/config/config_file.hpp"
#include "common/setup.hpp"

namespace shardtrain {

/// Finds the config's files and checks, from their metadata alone, that they fit each other and the model.
/// Faults are InputErrors that name the line of the config.
Setup survey(const ConfigFile& file);

/// Things about a valid setup that will make it slower or worse than its user expects.
std::vector<std::string> advice_on(const ConfigFile& config, const Setup& setup);

}  // namespace shardtrain
