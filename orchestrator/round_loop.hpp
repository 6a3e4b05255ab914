#pragma once

#include "common/run/run.hpp"
#include "orchestrator/console.hpp"

namespace shardtrain {

/// Trains `run` to its last epoch on a pool of workers.
void train(Run& run, Console& console);

}  // namespace shardtrain
