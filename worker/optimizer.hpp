#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "common/config/config.hpp"
#include "worker/tensor_io.hpp"

namespace shardtrain {

/// PyTorch's SGD, Adam and AdamW through their fused kernels, with gradient clipping.
class Optimizer {
 public:
  Optimizer(const TrainConfig& config, const NamedTensors& parameters);

  /// Uses up the parameters' gradients.
  void step(double learning_rate);
  void reset();
  /// The live tensors, to save or to load into.
  [[nodiscard]] const NamedTensors& state() const { return state_; }

 private:
  void clip(const std::vector<at::Tensor>& gradients) const;

  TrainConfig config_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> first_moments_;
  std::vector<at::Tensor> second_moments_;
  std::vector<at::Tensor> largest_second_moments_;
  at::Tensor steps_;         ///< On the CPU, so that reading it never waits for the device.
  at::Tensor device_steps_;  ///< The same, as the fused kernels want it.
  NamedTensors state_;
};

}  // namespace shardtrain
