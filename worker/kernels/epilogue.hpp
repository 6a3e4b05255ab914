#pragma once

#include <ATen/ATen.h>

#include <optional>

#include "lib/base/shape.hpp"

namespace shardtrain {

struct BatchNorm {
  at::Tensor weight;  ///< May be undefined, together with the bias.
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum = 0;
  double eps = 0;
};

/// What usually follows a convolution: batch norm, a rectifier and pooling, each of which may be absent.
/// Fused, they write nothing of the input's size but its gradient. The statistics are also more accurate than
/// those of LibTorch, which sums a channels-last channel in 32 bits, and so misses the variance of a large
/// volume by several percent.
struct Epilogue {
  std::optional<BatchNorm> norm;
  double leak = 1;  ///< The rectifier's slope below 0.
  Shape window;     ///< Of pooling, whose stride it is too; empty for none.
  bool takes_maximum = false;

  /// For images or volumes on the CPU. Only training has a backward pass.
  [[nodiscard]] at::Tensor apply(const at::Tensor& batch, bool training) const;
};

}  // namespace shardtrain
