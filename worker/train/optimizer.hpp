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
  /// Uses up the parameters' gradients. Under fp16, those that have overflowed change nothing but the scale.
  /// If asked to, returns their norm before clipping.
  at::Tensor step(double learning_rate, bool measures_norm);
  void reset();
  /// The live tensors, to save.
  [[nodiscard]] const NamedTensors& state() const { return state_; }
  /// The same, to load into.
  [[nodiscard]] const NamedTensors& state_to_replace() {
    has_stepped_ = false;
    return state_;
  }
  /// Loads a user's file, which may be of a run without loss scaling.
  void adopt_state(const TensorFile& file);
  [[nodiscard]] bool has_lost_scale() const { return loss_scale_ && loss_scale_->has_collapsed(); }

 private:
  /// Those of a list for all parameters whose parameter has a gradient. As in PyTorch, others are left alone.
  [[nodiscard]] Tensors in_use(const Tensors& all) const;
  bool is_taking_first_step();
  void clip(const Tensors& gradients) const;

  TrainConfig config_;
  Tensors parameters_;
  Tensors first_moments_;
  Tensors second_moments_;
  Tensors largest_second_moments_;
  at::Tensor steps_;
  bool has_stepped_ = false;  ///< False while unknown.
  std::optional<LossScale> loss_scale_;
  NamedTensors state_;
};

}  // namespace shardtrain
