#pragma once

#include <string>

#include "lib/config/config.hpp"

namespace shardtrain {

/// Returns the launch settings for a round of `shards`.
LaunchConfig launch_for(const Config& config, int shards);

/// Returns the most jobs that run at once in a round of `shards`. `gpus` is the GPU count that a worker sees.
int pool_size(const LaunchConfig& launch, int shards, int gpus);

/// Returns whether the pool's size depends on this host's GPU count, which the trial step reports.
bool needs_gpu_count(const LaunchConfig& launch);

std::string describe_pool(const LaunchConfig& launch, int shards, int gpus);

}  // namespace shardtrain
