#pragma once

#include <string>
#include <vector>

#include "lib/config/merge_config.hpp"

namespace shardtrain {

/// Describes one merge, for the averager or for workers.
struct MergeRequest {
  std::vector<std::string> inputs;
  std::vector<int64_t> samples;  ///< Each input is weighted by its sample count.
  std::string output;
  bool keeps_optimizer_state = true;
  std::vector<std::string> buffer_patterns;  ///< Tensors that match these globs take no outer step.

  OuterConfig outer{.momentum = 0.0};
  int shards = 1;              ///< The count bounds automatic momentum. Idle shards give no input.
  std::string start;           ///< The inputs started from these weights. Empty means a plain mean.
  std::string outer_state_in;  ///< The name is empty at the first merge.
  std::string outer_state_out;
  bool ends_epoch = false;           ///< The output will be validated and exported.
  bool refers_to_unchanged = false;  ///< The output may be a packed file.

  [[nodiscard]] MergeRequest with_first_inputs(std::size_t count) const;
  /// Returns whether this request only adds inputs to the earlier one, or that has none.
  [[nodiscard]] bool extends(const MergeRequest& earlier) const;
};
SHARDTRAIN_RECORD(MergeRequest, inputs, samples, output, keeps_optimizer_state, buffer_patterns, outer,
                  shards, start, outer_state_in, outer_state_out, ends_epoch, refers_to_unchanged)

inline MergeRequest MergeRequest::with_first_inputs(std::size_t count) const {
  MergeRequest first = *this;
  first.inputs.resize(count);
  first.samples.resize(count);
  return first;
}

inline bool MergeRequest::extends(const MergeRequest& earlier) const {
  return earlier.inputs.empty() || Json(with_first_inputs(earlier.inputs.size())) == Json(earlier);
}

struct MergeSummary {
  int64_t tensors = 0;
  int64_t values = 0;
  double momentum = 0;
  double squared_drift = 0;  ///< This sums SliceMerge::squared_drift() over all parameters.
};
SHARDTRAIN_RECORD(MergeSummary, tensors, values, momentum, squared_drift)

/// A request to merge one of `count` ranges of the output.
struct MergePart {
  MergeRequest request;
  int number = 0;
  int count = 1;
};
SHARDTRAIN_RECORD(MergePart, request, number, count)

}  // namespace shardtrain
