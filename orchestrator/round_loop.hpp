#pragma once

#include "common/run/run.hpp"
#include "orchestrator/console.hpp"

namespace shardtrain {

/// Trains `run` to its last epoch on a pool of workers. With `has_successor`, an interrupt leaves the
/// workers' jobs for the next orchestrator.
void train(Run& run, Console& console, bool has_successor);

/// The launch settings for a round of `shards`.
LaunchConfig launch_for(const Config& config, int shards);

/// The most jobs at once, for a round of `shards` where a worker can choose from `gpus`.
int pool_size(const LaunchConfig& launch, int shards, int gpus);

}  // namespace shardtrain
