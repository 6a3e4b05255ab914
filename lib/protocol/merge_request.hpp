#pragma once

#include <string>
#include <vector>

#include "lib/config/merge_config.hpp"

namespace shardtrain {

/// One merge, whoever carries it out.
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
SHARDTRAIN_RECORD(MergeRequest, inputs, samples, output, keeps_optimizer_state, buffer_patterns, outer,
                  shards, start, outer_state_in, outer_state_out)

struct MergeSummary {
  int64_t tensors = 0;
  int64_t values = 0;
  double momentum = 0;
  double squared_drift = 0;  ///< See SliceMerge::squared_drift(). Summed over all parameters.
};
SHARDTRAIN_RECORD(MergeSummary, tensors, values, momentum, squared_drift)

/// One of `count` ranges of a merge's output.
struct MergePart {
  MergeRequest request;
  int number = 0;
  int count = 1;
};
SHARDTRAIN_RECORD(MergePart, request, number, count)

}  // namespace shardtrain
