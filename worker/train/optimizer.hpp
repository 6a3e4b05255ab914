#pragma once

#include <ATen/ATen.h>

#include <optional>

#include "lib/config/train_config.hpp"
#include "worker/train/loss_scale.hpp"

namespace shardtrain {

/// PyTorch's SGD, Adam and AdamW through their fused kernels, with gradient clipping and loss scaling.
class Optimizer {
 public:
  Optimizer(const TrainConfig& config, const NamedTensors& parameters);

  void backward(const at::Tensor& loss) const;
  /// Updates the parameters and clears their gradients. Under fp16, a step whose gradients overflow changes
  /// only the loss scale. Returns the gradients' norm before clipping if `measures_norm` is set.
  at::Tensor step(double learning_rate, bool measures_norm);
  void reset();
  /// Returns the state's own tensors, for saving.
  [[nodiscard]] const NamedTensors& state() const { return state_; }
  /// Returns the state's own tensors, for loading into.
  [[nodiscard]] const NamedTensors& state_to_replace() {
    has_stepped_ = false;
    return state_;
  }
  /// Loads a user's file, which may come from a run without loss scaling.
  void adopt_state(const TensorFile& file);
  [[nodiscard]] bool has_lost_scale() const { return loss_scale_ && loss_scale_->has_collapsed(); }

 private:
  /// Returns the entries of `all` whose parameter has a gradient. As in PyTorch, the others are not updated.
  [[nodiscard]] Tensors in_use(const Tensors& all) const;
  bool is_taking_first_step();
  void clip(const Tensors& gradients) const;

  TrainConfig config_;
  Tensors parameters_;
  Tensors first_moments_;
  Tensors second_moments_;
  Tensors largest_second_moments_;
  at::Tensor steps_;
  bool has_stepped_ = false;  ///< The flag is false until a step is known to have been taken.
  std::optional<LossScale> loss_scale_;
  NamedTensors state_;
};

}  // namespace shardtrain
