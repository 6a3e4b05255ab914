#pragma once

#include "lib/config/rules.hpp"

namespace shardtrain {

/// Returns the rule for every key of the config and its values. The rule's output converts to a Config.
const rules::Rule& config_schema();

}  // namespace shardtrain
