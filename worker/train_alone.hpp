#pragma once

#include "common/run/run_options.hpp"

namespace shardtrain {

/// Does in this one process what `orchestrate` does with many, and arrives at the same weights.
void train_alone(const RunOptions& options);

}  // namespace shardtrain
