#pragma once

#include <ATen/ATen.h>

namespace shardtrain {

struct BatchNormState {
  at::Tensor weight;  ///< May be undefined, together with the bias.
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum;
  double eps;
};

/// at::batch_norm, but accurate on channels-last batches on the CPU. LibTorch's kernel for those sums a whole
/// channel in 32 bits, which on large images or volumes puts the variance off by several percent.
at::Tensor batch_norm(const at::Tensor& input, const BatchNormState& state, bool training);

}  // namespace shardtrain
