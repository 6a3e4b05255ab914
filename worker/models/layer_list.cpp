#include "worker/models/layer_list.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>

#include <cmath>

#include "worker/models/batch_norm.hpp"
#include "worker/runtime.hpp"

namespace shardtrain {
namespace {

bool is_normalisation(LayerKind kind) {
  return kind == LayerKind::batch_norm || kind == LayerKind::layer_norm || kind == LayerKind::group_norm;
}

/// Drawn on the CPU in logical order, since a draw follows its tensor's layout and device.
void draw_uniform(const at::Tensor& tensor, double bound, const at::Generator& generator) {
  tensor.copy_(at::empty(tensor.sizes(), at::kFloat).uniform_(-bound, bound, generator));
}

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

LayerList::LayerList(const Network& network, at::Device device) : initialisation_(network.initialisation) {
  for (const PlacedLayer& layer : network.layers) {
    const std::string prefix = std::to_string(stages_.size()) + ".";
    const auto add = [&](NamedTensors& list, const char* name, const at::Tensor& tensor) {
      return list.emplace_back(prefix + name, tensor).tensor;
    };
    const auto vector = [&](const Shape& shape) {
      return at::empty(shape, at::TensorOptions(at::kFloat).device(device));
    };

    Stage stage{layer};
    if (!layer.weight.empty()) {
      const at::Tensor weights =
          layer.kernel.empty() ? vector(layer.weight) : empty_in_fast_layout(layer.weight, device);
      stage.weights = add(weights_, "weight", weights.requires_grad_());
    }
    if (!layer.bias_shape.empty())
      stage.biases = add(weights_, "bias", vector(layer.bias_shape).requires_grad_());
    if (layer.kind == LayerKind::batch_norm) {
      stage.running_mean = add(buffers_, "running_mean", vector({layer.input[0]}));
      stage.running_var = add(buffers_, "running_var", vector({layer.input[0]}));
      stage.batches_tracked = add(buffers_, "num_batches_tracked", at::empty({}, at::kLong));
    }
    stages_.push_back(std::move(stage));
  }
  streamline();
}

void LayerList::streamline() {
  for (std::size_t i = 1; i < stages_.size(); ++i) {
    // ReLU commutes with a maximum, and after pooling has a fraction of the values to look at.
    if (stages_[i - 1].kind == LayerKind::relu && stages_[i].kind == LayerKind::max_pool)
      std::swap(stages_[i - 1], stages_[i]);
  }
  for (std::size_t i = 1; i < stages_.size(); ++i) {
    // These compute their gradients without their output.
    stages_[i].owns_input = stages_[i - 1].weights.defined() || stages_[i - 1].kind == LayerKind::max_pool;
  }
}

void LayerList::initialise(int64_t seed) {
  const at::NoGradGuard no_gradients;
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  for (const Stage& stage : stages_) {
    if (stage.kind == LayerKind::batch_norm) {
      stage.running_mean.zero_();
      stage.running_var.fill_(1);
      stage.batches_tracked.zero_();
    }
    if (!stage.weights.defined()) continue;
    if (stage.biases.defined()) stage.biases.zero_();
    if (is_normalisation(stage.kind)) {
      stage.weights.fill_(1);
      continue;
    }
    const auto values = static_cast<double>(stage.weights.numel());
    const double fan_in = values / static_cast<double>(stage.weight[0]);
    const double fan_out = values / static_cast<double>(stage.weight[1]);
    if (initialisation_ == Initialisation::keras) {
      draw_uniform(stage.weights, std::sqrt(6 / (fan_in + fan_out)), generator);
    } else {
      draw_uniform(stage.weights, 1 / std::sqrt(fan_in), generator);
      if (stage.biases.defined()) draw_uniform(stage.biases, 1 / std::sqrt(fan_in), generator);
    }
  }
}

Tensors LayerList::forward(const Tensors& inputs, bool training) {
  at::Tensor batch = inputs.front();
  for (const Stage& stage : stages_) batch = apply(stage, std::move(batch), training);
  return {batch};
}

at::Tensor LayerList::apply(const Stage& stage, at::Tensor x, bool training) {
  if (!stage.extra_zeros.empty()) x = at::constant_pad_nd(x, stage.extra_zeros);
  switch (stage.kind) {
    case LayerKind::conv1d:
    case LayerKind::conv2d:
    case LayerKind::conv3d:
      return at::convolution(x, stage.weights, stage.biases, stage.stride, stage.margins, stage.dilation,
                             /*transposed=*/false, /*output_padding=*/Shape(stage.kernel.size(), 0),
                             stage.groups);
    case LayerKind::max_pool: return max_pool(x, stage);
    case LayerKind::avg_pool: return avg_pool(x, stage);
    case LayerKind::adaptive_avg_pool: return adaptive_avg_pool(x, stage);
    case LayerKind::zero_pad: return x;
    case LayerKind::batch_norm:
      if (training) stage.batches_tracked.add_(1);
      return batch_norm(
          x, {stage.weights, stage.biases, stage.running_mean, stage.running_var, stage.momentum, stage.eps},
          training);
    case LayerKind::layer_norm: return at::layer_norm(x, stage.size, stage.weights, stage.biases, stage.eps);
    // The channels-last kernel loses the variance of values far from 0.
    case LayerKind::group_norm:
      return at::group_norm(x.contiguous(), stage.groups, stage.weights, stage.biases, stage.eps);
    case LayerKind::linear: return at::linear(x, stage.weights, stage.biases);
    case LayerKind::flatten: return x.flatten(1);
    case LayerKind::dropout: return at::dropout(x, stage.p, training);
    case LayerKind::scale: return x * stage.factor;
    case LayerKind::relu: return stage.owns_input ? x.relu_() : x.relu();
    case LayerKind::leaky_relu: return at::leaky_relu(x, stage.negative_slope);
    case LayerKind::elu: return at::elu(x, stage.alpha);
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
