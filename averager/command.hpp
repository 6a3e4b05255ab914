#pragma once

#include "lib/base/program.hpp"

namespace shardtrain {

/// Runs `shardtrain-averager` with the given command-line arguments.
void averager_command(const Arguments& arguments);

}  // namespace shardtrain
