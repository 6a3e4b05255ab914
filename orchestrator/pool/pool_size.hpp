#pragma once

#include <string>

#include "lib/config/config.hpp"

namespace shardtrain {

/// The launch settings for a round of `shards`.
LaunchConfig launch_for(const Config& config, int shards);

/// The most jobs at once, for a round of `shards` where a worker can choose from `gpus`.
int pool_size(const LaunchConfig& launch, int shards, int gpus);

/// Whether the pool's size waits for the trial step, which tells how many GPUs this host has.
bool needs_gpu_count(const LaunchConfig& launch);

std::string describe_pool(const LaunchConfig& launch, int shards, int gpus);

}  // namespace shardtrain
