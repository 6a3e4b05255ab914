#pragma once

#include "lib/base/program.hpp"

namespace shardtrain {

/// Whether the arguments are those of dtrain's parallelize.rb, which alone have an input or references.
bool is_dtrain_command(const Arguments& arguments);
void dtrain_command(const Arguments& arguments);

}  // namespace shardtrain
