#pragma once

#include "lib/run/run.hpp"

namespace shardtrain {

/// Trains `run` to its end on a pool of workers, shows its progress, and copies the model to `output` unless
/// that is empty. With `has_successor`, an interrupt leaves the workers' jobs for the next orchestrator.
void run_on_pool(Run& run, const std::string& output, bool has_successor);

}  // namespace shardtrain
