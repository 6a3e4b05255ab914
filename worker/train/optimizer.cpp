#include "worker/train/optimizer.hpp"

#include <ATen/core/grad_mode.h>

#include <format>

#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

at::Tensor joint_norm(const Tensors& tensors) {
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(tensors, 2)));
}

}  // namespace

Optimizer::Optimizer(const TrainConfig& config, const NamedTensors& parameters)
    : config_(config),
      steps_(at::zeros({}, at::TensorOptions(at::kLong).device(parameters.front().tensor.device()))),
      state_{{std::format("{}step", optimizer_prefix), steps_}} {
  const OptimizerConfig& options = config.optimizer;
  for (const NamedTensor& parameter : parameters) {
    parameters_.push_back(parameter.tensor);
    // The fused kernels use raw memory, so state needs its parameter's strides, which zeros_like keeps.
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
  if (config.precision == Precision::fp16)
    state_ = joined(state_, loss_scale_.emplace(steps_.device()).state());
}

void Optimizer::backward(const at::Tensor& loss) const {
  (loss_scale_ ? loss_scale_->scaled(loss) : loss).backward();
}

Tensors Optimizer::in_use(const Tensors& all) const {
  Tensors some;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (parameters_[i].grad().defined()) some.push_back(all[i]);
  }
  return some;
}

at::Tensor Optimizer::step(double learning_rate, bool measures_norm) {
  const at::NoGradGuard no_gradients;
  const Tensors parameters = in_use(parameters_);
  const Tensors first = in_use(first_moments_);
  const Tensors second = in_use(second_moments_);
  const Tensors largest = in_use(largest_second_moments_);
  if (parameters.empty()) return {};
  // Autograd gives each gradient its parameter's strides.
  Tensors gradients;
  for (const at::Tensor& parameter : parameters)
    gradients.push_back(std::exchange(parameter.mutable_grad(), {}).to_dense());
  std::optional<at::Tensor> overflowed;
  if (loss_scale_) overflowed = loss_scale_->unscale(gradients);
  at::Tensor norm = measures_norm ? joint_norm(gradients) : at::Tensor();
  clip(gradients);

  const OptimizerConfig& options = config_.optimizer;
  const auto [beta1, beta2] = options.betas;
  steps_.add_(1);
  if (options.name == OptimizerName::sgd) {
    // Only with dampening does the first step differ from a step whose momentum buffer is zero.
    const bool is_first_step = options.dampening != 0 && !first.empty() && is_taking_first_step();
    at::_fused_sgd_(parameters, gradients, first, options.weight_decay, options.momentum, learning_rate,
                    options.dampening, options.nesterov, /*maximize=*/false, is_first_step,
                    /*grad_scale=*/{}, overflowed);
  } else if (const Tensors steps(parameters.size(), steps_.to(at::kFloat));
             options.name == OptimizerName::adam) {
    at::_fused_adam_(parameters, gradients, first, second, largest, steps, learning_rate, beta1, beta2,
                     options.weight_decay, options.eps, options.amsgrad, /*maximize=*/false,
                     /*grad_scale=*/{}, overflowed);
  } else {
    at::_fused_adamw_(parameters, gradients, first, second, largest, steps, learning_rate, beta1, beta2,
                      options.weight_decay, options.eps, options.amsgrad, /*maximize=*/false,
                      /*grad_scale=*/{}, overflowed);
  }
  if (overflowed) steps_.sub_(overflowed->to(at::kLong));
  return norm;
}

void Optimizer::adopt_state(const TensorFile& file) {
  NamedTensors wanted = state_to_replace();
  for (const NamedTensor& part : loss_scale_ ? loss_scale_->state() : NamedTensors{}) {
    if (file.find(part.name) == nullptr)
      std::erase_if(wanted, [&](const NamedTensor& named) { return named.name == part.name; });
  }
  load_tensors(file, wanted);
}

bool Optimizer::is_taking_first_step() {
  // Reading the count makes the host wait for the device, so it is not read after the first step.
  if (!has_stepped_) has_stepped_ = steps_.item<int64_t>() > 1;
  return !has_stepped_;
}

void Optimizer::reset() {
  has_stepped_ = false;
  for (const NamedTensor& named : state_) named.tensor.zero_();
}

void Optimizer::clip(const Tensors& gradients) const {
  if (const auto& limit = config_.clip_grad_value) {
    at::_foreach_clamp_min_(gradients, -*limit);
    at::_foreach_clamp_max_(gradients, *limit);
  }
  if (const auto& limit = config_.clip_grad_norm)
    at::_foreach_mul_(gradients, (*limit / (joint_norm(gradients) + 1e-6)).clamp_max(1));
}

}  // namespace shardtrain
