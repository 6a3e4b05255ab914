#pragma once

#include "lib/config/rules.hpp"

namespace shardtrain {

/// Every key of the config, and the values that it takes. Its output reads as a Config.
rules::Rule config_schema();

}  // namespace shardtrain
