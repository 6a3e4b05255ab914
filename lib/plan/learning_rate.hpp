#pragma once

#include "lib/config/train_config.hpp"

namespace shardtrain {

/// The rate for a shard's batch number `step` of the run, before which `progress` (0 to 1) of the run is
/// done.
double learning_rate(const TrainConfig& config, int64_t step, double progress);

}  // namespace shardtrain
