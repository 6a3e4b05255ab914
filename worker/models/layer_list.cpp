#include "worker/models/layer_list.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>

#include <cmath>

#include "worker/device/runtime.hpp"

namespace shardtrain {
namespace {

bool is_normalisation(LayerKind kind) {
  return kind == LayerKind::batch_norm || kind == LayerKind::layer_norm || kind == LayerKind::group_norm;
}

/// Draws on the CPU in logical order, because a draw depends on its tensor's layout and device.
void draw_uniform(const at::Tensor& tensor, double bound, const at::Generator& generator) {
  tensor.copy_(at::empty(tensor.sizes(), at::kFloat).uniform_(-bound, bound, generator));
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
  operations_ = plan_operations(stages_, device);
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
  for (const Operation& operation : operations_) batch = operation(batch, training);
  for (const Stage& stage : stages_) {
    if (training && stage.batches_tracked.defined()) ++*stage.batches_tracked.data_ptr<int64_t>();
  }
  return {batch};
}

}  // namespace shardtrain
