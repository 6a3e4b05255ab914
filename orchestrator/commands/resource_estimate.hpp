#pragma once

#include <string>

#include "lib/plan/setup.hpp"

namespace shardtrain {

/// What a run will take, in bytes.
struct ResourceEstimate {
  double buffers = 0;  ///< Of a worker, as are the next three.
  double model = 0;    ///< With gradients and optimizer state.
  double activations = 0;
  double program = 0;
  double disk = 0;
  double written_per_round = 0;
  double read_per_round = 0;  ///< Weights alone.
  double data_per_round = 0;

  [[nodiscard]] double worker_memory() const { return buffers + model + activations + program; }
};

ResourceEstimate estimate_resources(const Setup& setup);
std::string describe(const ResourceEstimate& needs);

}  // namespace shardtrain
