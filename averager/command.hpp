#pragma once

#include "lib/base/program.hpp"

namespace shardtrain {

/// Does what `shardtrain-averager` does with these arguments.
void averager_command(const Arguments& arguments);

}  // namespace shardtrain
