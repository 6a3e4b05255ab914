#pragma once

#include <ATen/ATen.h>

#include <optional>

#include "lib/base/shape.hpp"

namespace shardtrain {

struct BatchNorm {
  at::Tensor weight;  ///< The weight and the bias are either both defined or both undefined.
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum = 0;
  double eps = 0;
};

/// The layers that usually follow a convolution: batch norm, a rectifier and pooling, each optional. When
/// fused, they write no tensor of the input's size except its gradient. The statistics are also more accurate
/// than LibTorch's, which sums a channels-last channel in 32 bits and so misses the variance of a large
/// volume by several percent.
struct Epilogue {
  std::optional<BatchNorm> norm;
  double leak = 1;  ///< The rectifier has this slope below 0.
  Shape window;     ///< The pooling window is also the stride. It is empty without pooling.
  bool takes_maximum = false;

  /// Applies the layers to images or volumes on the CPU. The backward pass is valid only in training.
  [[nodiscard]] at::Tensor apply(const at::Tensor& batch, bool training) const;
};

}  // namespace shardtrain
