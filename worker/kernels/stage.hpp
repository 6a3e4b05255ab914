#pragma once

#include <ATen/ATen.h>

#include "lib/plan/network.hpp"

namespace shardtrain {

/// A layer with its tensors. The tensors that the layer lacks are undefined.
struct Stage : PlacedLayer {
  at::Tensor weights;
  at::Tensor biases;
  at::Tensor running_mean;
  at::Tensor running_var;
  at::Tensor batches_tracked;
  bool owns_input = false;  ///< Nothing else needs the input, so it may be overwritten.

  /// Runs the layer as torch.nn does.
  [[nodiscard]] at::Tensor apply(at::Tensor x, bool training) const;
};

}  // namespace shardtrain
