#pragma once

#include "lib/config/train_config.hpp"

namespace shardtrain {

/// Returns the rate for a shard's batch number `step`, counted over the whole run. `progress` is the fraction
/// of the run that is done before the batch.
double learning_rate(const TrainConfig& config, int64_t step, double progress);

}  // namespace shardtrain
