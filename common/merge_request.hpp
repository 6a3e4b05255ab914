#pragma once

#include <string>
#include <vector>

#include "common/config/config.hpp"

namespace shardtrain {

/// One merge, whether the averager program does it or a worker that trains alone.
struct MergeRequest {
  std::vector<std::string> inputs;
  std::vector<int64_t> samples;  ///< The weight of each input.
  std::string output;
  bool keeps_optimizer_state = true;
  std::vector<std::string> buffer_patterns;  ///< Globs for tensors that take no outer step.

  OuterConfig outer{.momentum = 0.0};
  int shards = 1;              ///< Bounds automatic momentum. Shards with nothing to train give no input.
  std::string start;           ///< The weights that the inputs started from; empty for the plain mean.
  std::string outer_state_in;  ///< Empty at the first merge.
  std::string outer_state_out;
};

}  // namespace shardtrain
