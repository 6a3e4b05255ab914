#pragma once

#include "common/run/run.hpp"
#include "orchestrator/console.hpp"

namespace shardtrain {

/// Trains `run` to its last epoch on a pool of workers. With `has_successor`, an interrupt leaves the
/// workers' jobs for the next orchestrator.
void train(Run& run, Console& console, bool has_successor);

}  // namespace shardtrain
