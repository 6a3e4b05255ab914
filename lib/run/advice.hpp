#pragma once

#include <string>
#include <vector>

#include "lib/config/config_file.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Returns warnings about a valid setup that will train slower or worse than its user expects.
std::vector<std::string> advice_on(const ConfigFile& config, const Setup& setup);

}  // namespace shardtrain
