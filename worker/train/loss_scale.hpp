#pragma once

#include "worker/device/tensor_io.hpp"

namespace shardtrain {

/// Keeps small gradients within float16's range, by the rule of PyTorch's GradScaler: the loss is multiplied
/// by 65,536 at first, by half as much after each overflow, and by twice as much after 2,000 steps without
/// one.
class LossScale {
 public:
  explicit LossScale(at::Device device);

  [[nodiscard]] at::Tensor scaled(const at::Tensor& loss) const { return loss * factor(); }
  /// Divides the gradients by the scale, and adapts that. Returns 1 if one of them overflowed, else 0.
  at::Tensor unscale(const Tensors& gradients);
  /// Whether the gradients are not finite at any scale. Waits for the device.
  [[nodiscard]] bool has_collapsed() const;
  /// Whole numbers that start at 0, so that a merge takes the lowest of the shards' scales.
  [[nodiscard]] NamedTensors state() const;

 private:
  [[nodiscard]] at::Tensor factor() const;

  at::Tensor halvings_;
  at::Tensor steady_steps_;
};

}  // namespace shardtrain
