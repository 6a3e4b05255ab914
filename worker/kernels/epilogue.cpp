#include "worker/kernels/epilogue.hpp"

#include <ATen/Parallel.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>
#include <vector>

#include "lib/plan/shard_plan.hpp"
#include "worker/device/runtime.hpp"
#include "worker/device/tensor_io.hpp"
#include "worker/kernels/tiling.hpp"

namespace shardtrain {
namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Divides `count` items among the threads, in blocks that do not depend on the number of threads.
template <class Visit>
void for_each_block(int64_t count, int64_t block, const Visit& visit) {
  at::parallel_for(0, divide_up(count, block), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit(Range{i * block, std::min(count, (i + 1) * block)});
  });
}

template <class Visit>
void for_each_row(const Tiling& tiling, const Visit& visit) {
  for_each_block(tiling.rows(), tiling.rows_per_block(), [&](Range rows) {
    for (int64_t row = rows.first; row < rows.last; ++row) visit(row);
  });
}

/// Reduces the partial sums of each block and lane to one sum for each channel.
Doubles sum_by_channel(const Doubles& partial, int64_t channels) {
  Doubles sums(channels);
  for (auto strip = partial.begin(); strip != partial.end(); strip += channels)
    std::ranges::transform(sums, std::span(strip, strip + channels), sums.begin(), std::plus{});
  return sums;
}

template <class OfChannel>
Floats for_each_lane(int64_t lanes, int64_t channels, const OfChannel& of_channel) {
  Floats values(lanes);
  for (int64_t i = 0; i < lanes; ++i)
    values[i] = i < channels ? static_cast<float>(of_channel(i)) : values[i - channels];
  return values;
}

double values_per_channel(const at::Tensor& batch) {
  return static_cast<double>(batch.numel()) / static_cast<double>(batch.size(1));
}

struct Moments {
  Doubles mean;
  Doubles variance;
};

Moments measure(const at::Tensor& batch) {
  const std::span x = values_of(batch);
  const int64_t channels = batch.size(1);
  const int64_t width = channels * divide_up(128, channels);
  const int64_t block = width * 1024;
  // Values are measured from their channel's first value, so that a large mean costs no precision.
  const Floats origin = for_each_lane(width, channels, [&](int64_t c) { return x[c]; });
  Doubles sums(divide_up(batch.numel(), block) * width);
  Doubles squares(sums.size());
  for_each_block(batch.numel(), block, [&](Range values) {
    const int64_t place = values.first / block * width;
    kernels::add_moments(x.subspan(values.first, values.size()), origin.data(), width, &sums[place],
                         &squares[place]);
  });

  Moments moments{sum_by_channel(sums, channels), sum_by_channel(squares, channels)};
  const double count = values_per_channel(batch);
  for (int64_t c = 0; c < channels; ++c) {
    const double shift = moments.mean[c] / count;
    moments.mean[c] = origin[c] + shift;
    moments.variance[c] = std::max(moments.variance[c] / count - shift * shift, 0.0);
  }
  return moments;
}

/// Returns the running moments or, in training, the batch's moments, which also update the running ones.
Moments moments_for(const BatchNorm& norm, const at::Tensor& batch, bool training) {
  const std::span means = values_of(norm.running_mean);
  const std::span variances = values_of(norm.running_var);
  if (!training) return {{means.begin(), means.end()}, {variances.begin(), variances.end()}};

  const double count = values_per_channel(batch);
  TORCH_CHECK(count > 1, "batch norm needs more than one value for each channel in training");
  Moments moments = measure(batch);
  for (std::size_t c = 0; c < means.size(); ++c) {
    const double unbiased = moments.variance[c] * count / (count - 1);
    means[c] = static_cast<float>(std::lerp<double>(means[c], moments.mean[c], norm.momentum));
    variances[c] = static_cast<float>(std::lerp<double>(variances[c], unbiased, norm.momentum));
  }
  return moments;
}

/// The values that the forward and the backward pass over one batch share.
struct Plan : torch::CustomClassHolder {
  Plan(const Epilogue& epilogue, const at::Tensor& batch, bool training)
      : tiling(batch.sizes().vec(), epilogue.window, epilogue.takes_maximum),
        channels(batch.size(1)),
        mean(tiling.lanes(), 0),
        scale(tiling.lanes(), 1),
        bias(tiling.lanes(), 0),
        leak(static_cast<float>(epilogue.leak)) {
    if (!epilogue.norm) return;
    const BatchNorm& norm = *epilogue.norm;
    const Moments moments = moments_for(norm, batch, training);
    for (const double variance : moments.variance)
      inverse_deviations.push_back(1 / std::sqrt(variance + norm.eps));
    const bool is_affine = norm.weight.defined();
    mean = spread([&](int64_t c) { return moments.mean[c]; });
    scale = spread(
        [&](int64_t c) { return inverse_deviations[c] * (is_affine ? values_of(norm.weight)[c] : 1); });
    if (is_affine) bias = spread([&](int64_t c) { return values_of(norm.bias)[c]; });
  }

  template <class OfChannel>
  [[nodiscard]] Floats spread(const OfChannel& of_channel) const {
    return for_each_lane(tiling.lanes(), channels, of_channel);
  }
  [[nodiscard]] kernels::Activation activation() const {
    return {mean.data(), scale.data(), bias.data(), leak};
  }

  Tiling tiling;
  int64_t channels;
  Floats mean;
  Floats scale;
  Floats bias;
  float leak;
  Doubles inverse_deviations;  ///< The vector is empty without batch norm.
};

class BackwardPass {
 public:
  BackwardPass(const Plan& plan, at::Tensor batch, const at::Tensor& winners, const at::Tensor& gradient)
      : plan_(&plan),
        batch_(std::move(batch)),
        gradient_(in_fast_layout(gradient)),
        whole_{values_of(batch_).data(), winners.defined() ? values_of(winners).data() : nullptr,
               values_of(gradient_).data()},
        sums_(plan.channels),
        products_(plan.channels) {
    if (!plan.inverse_deviations.empty()) sum_gradients();
  }

  [[nodiscard]] at::Tensor of_bias() const { return at::tensor(sums_).to(at::kFloat); }
  [[nodiscard]] at::Tensor of_weight() const {
    return (at::tensor(products_) * at::tensor(plan_->inverse_deviations)).to(at::kFloat);
  }

  [[nodiscard]] at::Tensor of_batch() const {
    const double count = values_per_channel(batch_);
    const Doubles& inverse = plan_->inverse_deviations;
    const Floats level = plan_->spread([&](int64_t c) { return sums_[c] / count; });
    const Floats slope = plan_->spread(
        [&](int64_t c) { return inverse.empty() ? 0 : products_[c] / count * inverse[c] * inverse[c]; });
    const kernels::Correction correction{level.data(), slope.data()};
    const Tiling& tiling = plan_->tiling;

    at::Tensor result = empty_in_fast_layout(batch_.sizes(), at::kCPU);
    float* const out = values_of(result).data();
    if (tiling.leaves_pixels_out())
      kernels::propagate_unused(values_of(batch_), tiling.lanes(), plan_->activation(), correction, out);
    for_each_row(tiling, [&](int64_t row) {
      kernels::propagate(tiling.row(), plan_->activation(), correction, values_at(row),
                         out + tiling.start(row));
    });
    return result;
  }

 private:
  [[nodiscard]] kernels::PooledRow values_at(int64_t row) const {
    const int64_t pooled = plan_->tiling.pooled_start(row);
    return {whole_.x + plan_->tiling.start(row),
            whole_.winners == nullptr ? nullptr : whole_.winners + pooled, whole_.gradient + pooled};
  }

  void sum_gradients() {
    const Tiling& tiling = plan_->tiling;
    const int64_t block = tiling.rows_per_block();
    Doubles sums(divide_up(tiling.rows(), block) * tiling.lanes());
    Doubles products(sums.size());
    for_each_row(tiling, [&](int64_t row) {
      const int64_t place = row / block * tiling.lanes();
      kernels::add_gradient_moments(tiling.row(), plan_->activation(), values_at(row), &sums[place],
                                    &products[place]);
    });
    sums_ = sum_by_channel(sums, plan_->channels);
    products_ = sum_by_channel(products, plan_->channels);
  }

  const Plan* plan_;
  at::Tensor batch_;
  at::Tensor gradient_;
  kernels::PooledRow whole_;
  Doubles sums_;
  Doubles products_;
};

struct FusedEpilogue : torch::autograd::Function<FusedEpilogue> {
  /// The norm's weight and bias are arguments only so that autograd asks for their gradients.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& batch,
                            const std::optional<at::Tensor>& weight,
                            const std::optional<at::Tensor>& /*bias*/, const Epilogue* epilogue,
                            bool training) {
    const auto plan = c10::make_intrusive<Plan>(*epilogue, batch, training);
    const Tiling& tiling = plan->tiling;
    at::Tensor pooled = empty_in_fast_layout(tiling.pooled_shape(), at::kCPU);
    const at::Tensor winners = epilogue->takes_maximum ? at::empty_like(pooled) : at::Tensor();
    const float* const x = values_of(batch).data();
    float* const out = values_of(pooled).data();
    float* const numbers = winners.defined() ? values_of(winners).data() : out;
    for_each_row(tiling, [&](int64_t row) {
      const int64_t place = tiling.pooled_start(row);
      kernels::activate_and_pool(tiling.row(), plan->activation(), x + tiling.start(row), out + place,
                                 numbers + place);
    });
    context->save_for_backward({batch, winners});
    context->saved_data["plan"] = c10::IValue::make_capsule(plan);
    context->saved_data["is_affine"] = weight.has_value();
    return pooled;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto plan = c10::static_intrusive_pointer_cast<Plan>(context->saved_data["plan"].toCapsule());
    const BackwardPass pass(*plan, saved[0], saved[1], gradients[0]);
    const bool is_affine = context->saved_data["is_affine"].toBool();
    const at::Tensor none;
    return {context->needs_input_grad(0) ? pass.of_batch() : none, is_affine ? pass.of_weight() : none,
            is_affine ? pass.of_bias() : none, none, none};
  }
};

}  // namespace

at::Tensor Epilogue::apply(const at::Tensor& batch, bool training) const {
  std::optional<at::Tensor> weight;
  std::optional<at::Tensor> bias;
  if (norm && norm->weight.defined()) std::tie(weight, bias) = std::pair(norm->weight, norm->bias);
  return FusedEpilogue::apply(in_fast_layout(batch.to(at::kFloat)), weight, bias, this, training);
}

}  // namespace shardtrain
