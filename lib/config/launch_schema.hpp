#pragma once

#include "lib/config/rules.hpp"

namespace shardtrain {

/// Returns the rule for the config's `launch` section, whose output converts to a LaunchConfig.
rules::Rule launch_section();
/// Accepts text, which is shell code as typed, or a list of words, which are quoted for the shell.
rules::Rule shell_code();
/// Accepts a size with its unit, and converts it to MiB.
rules::Rule mebibytes();

}  // namespace shardtrain
