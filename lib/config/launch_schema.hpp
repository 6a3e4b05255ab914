#pragma once

#include "lib/config/rules.hpp"

namespace shardtrain {

/// The config's `launch` section. Its output reads as a LaunchConfig.
rules::Rule launch_section();
/// Text is shell code as typed; the items of a list are words that stay as they are.
rules::Rule shell_code();
/// A size with its unit, which reads as MiB.
rules::Rule mebibytes();

}  // namespace shardtrain
