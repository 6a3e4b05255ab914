#pragma once

#include <vector>

#include "lib/config/layer.hpp"

namespace shardtrain {

/// Returns the asynchronous-I/O CosmoFlow network for samples of [channels, depth, height, width].
std::vector<Layer> cosmoflow_layers(const Shape& input, int64_t outputs);
/// Returns MLPerf HPC's variant of the CosmoFlow network.
std::vector<Layer> mlperf_cosmoflow_layers(const Shape& input, int64_t outputs);

}  // namespace shardtrain
