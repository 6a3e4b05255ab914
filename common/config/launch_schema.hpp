#pragma once

#include "common/config/rules.hpp"

namespace shardtrain {

/// The config's `launch` section. Its output reads as a LaunchConfig.
rules::Rule launch_section();

}  // namespace shardtrain
