#pragma once

#include <cstdint>
#include <optional>

#include "lib/base/json.hpp"
#include "lib/base/shape.hpp"

namespace shardtrain {

// clang-format off
enum class LayerKind : std::uint8_t {
  conv1d, conv2d, conv3d, max_pool, avg_pool, adaptive_avg_pool, zero_pad,
  batch_norm, layer_norm, group_norm, linear, flatten, dropout, scale,
  relu, leaky_relu, elu, selu, gelu, silu, mish, tanh, sigmoid, softplus, softmax, log_softmax,
};

NLOHMANN_JSON_SERIALIZE_ENUM(LayerKind, {
  {LayerKind::conv1d, "conv1d"}, {LayerKind::conv2d, "conv2d"}, {LayerKind::conv3d, "conv3d"},
  {LayerKind::max_pool, "max_pool"}, {LayerKind::avg_pool, "avg_pool"},
  {LayerKind::adaptive_avg_pool, "adaptive_avg_pool"}, {LayerKind::zero_pad, "zero_pad"},
  {LayerKind::batch_norm, "batch_norm"}, {LayerKind::layer_norm, "layer_norm"},
  {LayerKind::group_norm, "group_norm"}, {LayerKind::linear, "linear"}, {LayerKind::flatten, "flatten"},
  {LayerKind::dropout, "dropout"}, {LayerKind::relu, "relu"}, {LayerKind::leaky_relu, "leaky_relu"},
  {LayerKind::elu, "elu"}, {LayerKind::selu, "selu"}, {LayerKind::gelu, "gelu"}, {LayerKind::silu, "silu"},
  {LayerKind::mish, "mish"}, {LayerKind::tanh, "tanh"}, {LayerKind::sigmoid, "sigmoid"},
  {LayerKind::softplus, "softplus"}, {LayerKind::softmax, "softmax"}, {LayerKind::log_softmax, "log_softmax"},
  {LayerKind::scale, "scale"},
})
// clang-format on

/// One item of `model.layers`. Each kind uses a few of the options, which have PyTorch's defaults.
struct Layer {
  LayerKind kind = LayerKind::relu;
  int64_t out = 0;
  Shape kernel;
  Shape stride;                             ///< The default is 1, or the kernel size for pooling.
  std::optional<Shape> padding = Shape{0};  ///< No value means "same".
  Shape dilation{1};
  Shape size;
  int64_t groups = 1;
  int64_t axes = 0;  ///< layer_norm covers this many trailing axes, or all of a sample's if 0.
  bool bias = true;
  bool affine = true;
  double eps = 1e-5;
  double momentum = 0.1;
  double p = 0.5;
  double negative_slope = 0.01;
  double alpha = 1;
  double factor = 1;
};
SHARDTRAIN_RECORD(Layer, kind, out, kernel, stride, padding, dilation, size, groups, axes, bias, affine, eps,
                  momentum, p, negative_slope, alpha, factor)

}  // namespace shardtrain
