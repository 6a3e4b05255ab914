#pragma once

#include "worker/kernels/epilogue.hpp"
#include "worker/kernels/stage.hpp"

// These CPU convolutions of images or volumes, without groups, do less work than LibTorch's.
namespace shardtrain {

/// LibTorch reorders the weights for each pass, which takes longer than convolving a few pixels. This class
/// gathers such small inputs into patches, and multiplies them by the channels-last weights in place.
class CpuConvolution {
 public:
  explicit CpuConvolution(Stage stage);

  at::Tensor operator()(const at::Tensor& batch, bool training) const;

 private:
  [[nodiscard]] bool has_few_patches(int64_t samples) const;

  Stage stage_;
  /// Holds each patch's pixel numbers, counted from 1, with 0 for padding. Undefined if patches are unused.
  at::Tensor pixels_;
};

/// Applies batch norm to the model's input, then a convolution. The norm's weight and bias are folded into
/// the kernel, so their gradients do not need the input's gradient, a third of the convolution's work.
at::Tensor convolve_normalised_input(const BatchNorm& norm, const Stage& convolution, const at::Tensor& batch,
                                     bool training);

}  // namespace shardtrain
