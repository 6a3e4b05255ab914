#pragma once

#include "worker/serve/torch_backend.hpp"

namespace shardtrain {

/// Writes a model's predictions for some data, and prints its metrics if the data has targets.
void predict(const ConfigFile& config, const PredictOptions& options);

}  // namespace shardtrain
