#pragma once

#include "lib/config/config_file.hpp"

namespace shardtrain {

/// Throws an InputError for settings that are valid alone, but not together.
void check_combinations(const ConfigFile& file);

}  // namespace shardtrain
