#include "worker/optimizer.hpp"

#include <ATen/core/grad_mode.h>

#include <format>

#include "common/weights.hpp"

namespace shardtrain {

Optimizer::Optimizer(const TrainConfig& config, const NamedTensors& parameters)
    : config_(config),
      steps_(at::zeros({}, at::kLong)),
      device_steps_(at::zeros({}, parameters.front().tensor.options().requires_grad(false))),
      state_{{std::format("{}step", optimizer_prefix), steps_}} {
  const OptimizerConfig& options = config.optimizer;
  for (const NamedTensor& parameter : parameters) {
    parameters_.push_back(parameter.tensor);
    // The fused kernels walk raw memory, so state needs its parameter's strides, which zeros_like keeps.
    const auto add_state = [&](std::vector<at::Tensor>& list, std::string_view name) {
      list.push_back(at::zeros_like(parameter.tensor.detach()));
      state_.push_back({std::format("{}{}/{}", optimizer_prefix, parameter.name, name), list.back()});
    };
    if (options.name != OptimizerName::sgd) {
      add_state(first_moments_, "exp_avg");
      add_state(second_moments_, "exp_avg_sq");
      if (options.amsgrad) add_state(largest_second_moments_, "max_exp_avg_sq");
    } else if (options.momentum != 0) {
      add_state(first_moments_, "momentum_buffer");
    }
  }
}

void Optimizer::step(double learning_rate) {
  const at::NoGradGuard no_gradients;
  // Autograd gives each gradient its parameter's strides.
  Tensors gradients;
  // As in PyTorch, a parameter that the step has not used is left alone.
  const auto used = [&](const Tensors& all) {
    Tensors some;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (parameters_[i].grad().defined()) some.push_back(all[i]);
    }
    return some;
  };
  const Tensors parameters = used(parameters_);
  const Tensors first = used(first_moments_);
  const Tensors second = used(second_moments_);
  const Tensors largest = used(largest_second_moments_);
  for (const at::Tensor& parameter : parameters)
    gradients.push_back(std::exchange(parameter.mutable_grad(), {}).to_dense());
  if (gradients.empty()) return;
  clip(gradients);

  const OptimizerConfig& options = config_.optimizer;
  const int64_t step = ++*steps_.mutable_data_ptr<int64_t>();
  if (options.name == OptimizerName::sgd) {
    at::_fused_sgd_(parameters, gradients, first, options.weight_decay, options.momentum, learning_rate,
                    options.dampening, options.nesterov, /*maximize=*/false,
                    /*is_first_step=*/step == 1);
    return;
  }
  const std::vector<at::Tensor> steps(parameters.size(), device_steps_.fill_(step));
  const auto [beta1, beta2] = options.betas;
  if (options.name == OptimizerName::adam) {
    at::_fused_adam_(parameters, gradients, first, second, largest, steps, learning_rate, beta1, beta2,
                     options.weight_decay, options.eps, options.amsgrad,
                     /*maximize=*/false);
  } else {
    at::_fused_adamw_(parameters, gradients, first, second, largest, steps, learning_rate, beta1, beta2,
                      options.weight_decay, options.eps, options.amsgrad,
                      /*maximize=*/false);
  }
}

void Optimizer::reset() {
  for (const NamedTensor& named : state_) named.tensor.zero_();
}

void Optimizer::clip(const std::vector<at::Tensor>& gradients) const {
  if (const auto& limit = config_.clip_grad_value) {
    at::_foreach_clamp_min_(gradients, -*limit);
    at::_foreach_clamp_max_(gradients, *limit);
  }
  if (const auto& limit = config_.clip_grad_norm) {
    const at::Tensor norm = at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients, 2)));
    at::_foreach_mul_(gradients, (*limit / (norm + 1e-6)).clamp_max(1));
  }
}

}  // namespace shardtrain
