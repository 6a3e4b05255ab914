#include "worker/kernels/stage.hpp"

namespace shardtrain {
namespace {

at::Tensor max_pool(const at::Tensor& x, const PlacedLayer& layer) {
  if (x.dim() == 3) return at::max_pool1d(x, layer.kernel, layer.stride, layer.margins);
  if (x.dim() == 4) return at::max_pool2d(x, layer.kernel, layer.stride, layer.margins);
  return at::max_pool3d(x, layer.kernel, layer.stride, layer.margins);
}

at::Tensor avg_pool(const at::Tensor& x, const PlacedLayer& layer) {
  if (x.dim() == 3) return at::avg_pool1d(x, layer.kernel, layer.stride, layer.margins);
  if (x.dim() == 4) return at::avg_pool2d(x, layer.kernel, layer.stride, layer.margins);
  return at::avg_pool3d(x, layer.kernel, layer.stride, layer.margins);
}

at::Tensor adaptive_avg_pool(const at::Tensor& x, const PlacedLayer& layer) {
  if (x.dim() == 3) return at::adaptive_avg_pool1d(x, layer.size);
  if (x.dim() == 4) return at::adaptive_avg_pool2d(x, layer.size);
  return at::adaptive_avg_pool3d(x, layer.size);
}

}  // namespace

at::Tensor Stage::apply(at::Tensor x, bool training) const {
  if (!extra_zeros.empty()) x = at::constant_pad_nd(x, extra_zeros);
  switch (kind) {
    case LayerKind::conv1d:
    case LayerKind::conv2d:
    case LayerKind::conv3d:
      return at::convolution(x, weights, biases, stride, margins, dilation,
                             /*transposed=*/false, /*output_padding=*/Shape(kernel.size(), 0), groups);
    case LayerKind::max_pool: return max_pool(x, *this);
    case LayerKind::avg_pool: return avg_pool(x, *this);
    case LayerKind::adaptive_avg_pool: return adaptive_avg_pool(x, *this);
    case LayerKind::zero_pad: return x;
    case LayerKind::batch_norm:
      return at::batch_norm(x, weights, biases, running_mean, running_var, training, momentum, eps,
                            /*cudnn_enabled=*/true);
    case LayerKind::layer_norm: return at::layer_norm(x, size, weights, biases, eps);
    // The channels-last kernel loses the variance of values far from 0.
    case LayerKind::group_norm: return at::group_norm(x.contiguous(), groups, weights, biases, eps);
    case LayerKind::linear: return at::linear(x, weights, biases);
    case LayerKind::flatten: return x.flatten(1);
    case LayerKind::dropout: return at::dropout(x, p, training);
    case LayerKind::scale: return x * factor;
    case LayerKind::relu: return owns_input ? x.relu_() : x.relu();
    case LayerKind::leaky_relu:
      return owns_input && negative_slope > 0 ? at::leaky_relu_(x, negative_slope)
                                              : at::leaky_relu(x, negative_slope);
    case LayerKind::elu: return at::elu(x, alpha);
    case LayerKind::selu: return at::selu(x);
    case LayerKind::gelu: return at::gelu(x);
    case LayerKind::silu: return at::silu(x);
    case LayerKind::mish: return at::mish(x);
    case LayerKind::tanh: return x.tanh();
    case LayerKind::sigmoid: return x.sigmoid();
    case LayerKind::softplus: return at::softplus(x);
    case LayerKind::softmax: return x.softmax(1);
    case LayerKind::log_softmax: return x.log_softmax(1);
  }
  throw Error("unknown layer");
}

}  // namespace shardtrain
