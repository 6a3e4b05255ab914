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
  /// Divides the gradients by the scale, then adapts the scale. Returns 1 if a gradient overflowed, else 0.
  at::Tensor unscale(const Tensors& gradients);
  /// Returns whether the scale has fallen so far that no scale keeps gradients finite. Waits for the device.
  [[nodiscard]] bool has_collapsed() const;
  /// Returns integer counters that start at 0, so that a merge by maximum takes the shards' lowest scale.
  [[nodiscard]] NamedTensors state() const;

 private:
  [[nodiscard]] at::Tensor factor() const;

  at::Tensor halvings_;
  at::Tensor steady_steps_;
};

}  // namespace shardtrain
