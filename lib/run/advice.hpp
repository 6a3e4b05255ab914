#pragma once

#include <string>
#include <vector>

#include "lib/config/config_file.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Returns warnings about a valid setup that will train slower or worse than its user expects.
std::vector<std::string> advice_on(const ConfigFile& config, const Setup& setup);
/// Returns a warning if many shards merge too rarely. For a script, that shows only after the trial.
std::optional<std::string> doubt_merge_interval(const Setup& setup);

}  // namespace shardtrain
