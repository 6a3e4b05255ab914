#include "worker/kernels/convolutions.hpp"

#include "worker/device/runtime.hpp"

namespace shardtrain {
namespace {

Shape sides_of(const Shape& sample) { return {sample.begin() + 1, sample.end()}; }

/// Cuts patches out of an image of pixel numbers, as the convolution would.
at::Tensor number_patches(const Stage& stage) {
  const Shape sides = sides_of(stage.input);
  at::Tensor pixels = at::arange(1, element_count(sides) + 1, at::kLong).view(sides);
  if (!stage.extra_zeros.empty()) pixels = at::constant_pad_nd(pixels, stage.extra_zeros);
  Shape margins;
  for (const int64_t margin : stage.margins) margins.insert(margins.begin(), 2, margin);
  pixels = at::constant_pad_nd(pixels, margins);
  for (int64_t axis = 0; axis < std::ssize(sides); ++axis) {
    const int64_t reach = stage.dilation[axis] * (stage.kernel[axis] - 1) + 1;
    pixels = pixels.unfold(axis, reach, stage.stride[axis]).slice(-1, 0, reach, stage.dilation[axis]);
  }
  return pixels.flatten().contiguous();
}

/// Returns a tensor shaped like `batch`, but with `count` channels that are filled with `value`.
at::Tensor constant_channels(const at::Tensor& batch, int64_t count, double value) {
  Shape shape = batch.sizes().vec();
  shape[1] = count;
  return empty_in_fast_layout(shape, at::kCPU).fill_(value);
}

}  // namespace

CpuConvolution::CpuConvolution(Stage stage) : stage_(std::move(stage)) {
  if (has_few_patches(1)) pixels_ = number_patches(stage_);
}

/// Patches count as few if they take at most twice the memory of the weights.
bool CpuConvolution::has_few_patches(int64_t samples) const {
  return samples * element_count(sides_of(stage_.output)) <= 2 * stage_.out;
}

at::Tensor CpuConvolution::operator()(const at::Tensor& batch, bool training) const {
  const int64_t samples = batch.size(0);
  // Validation data may have images of another size.
  if (!has_few_patches(samples) || batch.sizes().slice(1) != stage_.input)
    return stage_.apply(batch, training);

  const at::Tensor by_pixel = batch.movedim(1, -1).reshape({samples, -1, batch.size(1)});
  const at::Tensor patches = at::constant_pad_nd(by_pixel, {0, 0, 1, 0}).index_select(1, pixels_);
  const at::Tensor matrix = stage_.weights.movedim(1, -1).flatten(1);
  Shape shape = sides_of(stage_.output);
  shape.insert(shape.begin(), samples);
  shape.push_back(stage_.out);
  return at::linear(patches.view({-1, matrix.size(1)}), matrix, stage_.biases).view(shape).movedim(-1, 1);
}

at::Tensor convolve_normalised_input(const BatchNorm& norm, const Stage& convolution, const at::Tensor& batch,
                                     bool training) {
  const bool trains_norm =
      training && norm.weight.defined() && (norm.weight.requires_grad() || norm.bias.requires_grad());
  if (!trains_norm) return convolution.apply(Epilogue{norm}.apply(batch, training), training);

  BatchNorm plain = norm;
  plain.weight = plain.bias = at::Tensor();
  // The bias multiplies a channel of ones, so it does not apply to the padding. Further channels of ones,
  // with zero weights, fill the vector registers.
  const int64_t channels = batch.size(1);
  const int64_t ones = channels < 8 ? 1 : 8 - channels % 8;
  const at::Tensor input =
      at::cat({Epilogue{plain}.apply(batch, training), constant_channels(batch, ones, 1)}, 1);

  Shape each_channel(batch.dim() - 1, 1);
  each_channel.front() = channels;
  const at::Tensor& kernel = convolution.weights;
  Stage widened = convolution;
  widened.weights = in_fast_layout(at::cat({kernel * norm.weight.view(each_channel),
                                            (kernel * norm.bias.view(each_channel)).sum(1, /*keepdim=*/true),
                                            constant_channels(kernel, ones - 1, 0)},
                                           1));
  return widened.apply(input, training);
}

}  // namespace shardtrain
