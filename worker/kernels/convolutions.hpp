#pragma once

#include "worker/kernels/epilogue.hpp"
#include "worker/kernels/stage.hpp"

// Convolutions of images or volumes, without groups, that do less work than LibTorch's on the CPU.
namespace shardtrain {

/// LibTorch reorders the weights for each pass, which takes longer than convolving a few pixels. Those are
/// gathered into patches instead, and multiplied with the channels-last weights as they lie.
class CpuConvolution {
 public:
  explicit CpuConvolution(Stage stage);

  at::Tensor operator()(const at::Tensor& batch, bool training) const;

 private:
  [[nodiscard]] bool has_few_patches(int64_t samples) const;

  Stage stage_;
  /// For each patch and tap, its pixel counted from 1, or 0 for padding. Undefined if patches are never few.
  at::Tensor pixels_;
};

/// Batch norm of the model's input, and then a convolution. The norm's weight and bias are moved into the
/// kernel, so that their gradients need none of the input, which is a third of the convolution's work.
at::Tensor convolve_normalised_input(const BatchNorm& norm, const Stage& convolution, const at::Tensor& batch,
                                     bool training);

}  // namespace shardtrain
