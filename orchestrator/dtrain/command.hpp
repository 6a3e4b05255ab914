#pragma once

#include "lib/base/program.hpp"

namespace shardtrain {

/// Returns whether the arguments name an input or references, as only those of dtrain's parallelize.rb do.
bool is_dtrain_command(const Arguments& arguments);
void dtrain_command(const Arguments& arguments);

}  // namespace shardtrain
