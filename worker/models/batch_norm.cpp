#include "worker/models/batch_norm.hpp"

#include <ATen/Parallel.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/shape.hpp"

// Each version does the same operations in the same order, so the choice changes no bit.
#if defined(__x86_64__)
#define SHARDTRAIN_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define SHARDTRAIN_VECTORISED
#endif

namespace shardtrain {
namespace {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The kernels walk `count` values in strips of `width`, with one parameter or sum for each place in a strip.

/// Adds up a - a_shift, and its product with b - b_shift.
SHARDTRAIN_VECTORISED void add_moments(const float* a, const float* a_shift, const float* b,
                                       const float* b_shift, int64_t count, int64_t width,
                                       double* __restrict sums, double* __restrict products) {
  for (int64_t strip = 0; strip < count; strip += width) {
    for (int64_t i = 0, end = std::min(width, count - strip); i < end; ++i) {
      const double value = a[strip + i] - a_shift[i];
      sums[i] += value;
      products[i] += value * (b[strip + i] - b_shift[i]);
    }
  }
}

SHARDTRAIN_VECTORISED void normalise(const float* x, const float* mean, const float* scale, const float* bias,
                                     int64_t count, int64_t width, float* __restrict out) {
  for (int64_t strip = 0; strip < count; strip += width) {
    for (int64_t i = 0, end = std::min(width, count - strip); i < end; ++i)
      out[strip + i] = (x[strip + i] - mean[i]) * scale[i] + bias[i];
  }
}

SHARDTRAIN_VECTORISED void propagate(const float* gradient, const float* mean_gradient, const float* x,
                                     const float* mean, const float* slope, const float* scale, int64_t count,
                                     int64_t width, float* __restrict out) {
  for (int64_t strip = 0; strip < count; strip += width) {
    for (int64_t i = 0, end = std::min(width, count - strip); i < end; ++i) {
      out[strip + i] =
          (gradient[strip + i] - mean_gradient[i] - (x[strip + i] - mean[i]) * slope[i]) * scale[i];
    }
  }
}

/// Cuts a channels-last batch into blocks for threads, and those into strips that fill the vector registers
/// however few the channels are. Neither depends on the thread count.
class Strips {
 public:
  explicit Strips(const at::Tensor& batch)
      : channels_(batch.size(1)),
        values_(batch.numel()),
        width_(channels_ * divide_up(128, channels_)),
        block_(width_ * 1024) {}

  [[nodiscard]] int64_t width() const { return width_; }
  [[nodiscard]] double values_per_channel() const {
    return static_cast<double>(values_) / static_cast<double>(channels_);
  }

  /// `of_channel` for each place in a strip.
  template <class OfChannel>
  [[nodiscard]] Floats spread(const OfChannel& of_channel) const {
    Floats strip(width_);
    for (int64_t i = 0; i < width_; ++i)
      strip[i] = i < channels_ ? static_cast<float>(of_channel(i)) : strip[i - channels_];
    return strip;
  }

  template <class Visit>
  void for_each_block(const Visit& visit) const {
    at::parallel_for(0, divide_up(values_, block_), 1, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin * block_; first < std::min(end * block_, values_); first += block_) {
        visit(first, std::min(block_, values_ - first));
      }
    });
  }

  /// Each channel's sums, as add_moments makes them.
  [[nodiscard]] std::pair<Doubles, Doubles> moments(const float* a, const Floats& a_shift, const float* b,
                                                    const Floats& b_shift) const {
    Doubles sums(divide_up(values_, block_) * width_);
    Doubles products(sums.size());
    for_each_block([&](int64_t first, int64_t count) {
      const int64_t place = first / block_ * width_;
      add_moments(a + first, a_shift.data(), b + first, b_shift.data(), count, width_, &sums[place],
                  &products[place]);
    });
    for (Doubles* partial : {&sums, &products}) {
      for (int64_t i = channels_; i < std::ssize(*partial); ++i) (*partial)[i % channels_] += (*partial)[i];
      partial->resize(channels_);
    }
    return {sums, products};
  }

 private:
  int64_t channels_;
  int64_t values_;
  int64_t width_;
  int64_t block_;
};

at::MemoryFormat channels_last(const at::Tensor& batch) {
  return batch.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
}

struct ChannelsLastBatchNorm : torch::autograd::Function<ChannelsLastBatchNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const at::Tensor& bias, const BatchNormState* state) {
    const Strips strips(input);
    const auto* x = input.const_data_ptr<float>();
    const double count = strips.values_per_channel();
    // Measured from a channel's first value, the squares lose nothing to a large mean.
    const Floats origin = strips.spread([&](int64_t channel) { return x[channel]; });
    const auto [sums, squares] = strips.moments(x, origin, x, origin);

    Doubles means(sums.size());
    Doubles inverse_deviations(sums.size());
    const auto blend = [&](const at::Tensor& running, std::size_t channel, double value) {
      float& kept = running.mutable_data_ptr<float>()[channel];
      kept = static_cast<float>((1 - state->momentum) * kept + state->momentum * value);
    };
    for (std::size_t channel = 0; channel < sums.size(); ++channel) {
      const double scatter = std::max(squares[channel] - sums[channel] * sums[channel] / count, 0.0);
      means[channel] = origin[channel] + sums[channel] / count;
      inverse_deviations[channel] = 1 / std::sqrt(scatter / count + state->eps);
      blend(state->running_mean, channel, means[channel]);
      blend(state->running_var, channel, scatter / (count - 1));
    }

    const Floats mean = strips.spread([&](int64_t c) { return means[c]; });
    const Floats scale =
        strips.spread([&](int64_t c) { return inverse_deviations[c] * weight.const_data_ptr<float>()[c]; });
    const Floats offset = strips.spread([&](int64_t c) { return bias.const_data_ptr<float>()[c]; });
    at::Tensor output = at::empty_like(input, channels_last(input));
    auto* out = output.mutable_data_ptr<float>();
    strips.for_each_block([&](int64_t first, int64_t values) {
      normalise(x + first, mean.data(), scale.data(), offset.data(), values, strips.width(), out + first);
    });
    context->save_for_backward({input, weight, at::tensor(means), at::tensor(inverse_deviations)});
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& output_gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& input = saved[0];
    const auto* weight = saved[1].const_data_ptr<float>();
    const auto* inverse_deviations = saved[3].const_data_ptr<double>();
    const at::Tensor gradient = output_gradients[0].contiguous(channels_last(input));
    const auto* x = input.const_data_ptr<float>();
    const auto* g = gradient.const_data_ptr<float>();

    const Strips strips(input);
    const double count = strips.values_per_channel();
    const Floats mean = strips.spread([&](int64_t c) { return saved[2].const_data_ptr<double>()[c]; });
    const auto moments = strips.moments(g, Floats(strips.width()), x, mean);
    const Doubles& sums = moments.first;
    const Doubles& products = moments.second;

    at::Tensor input_gradient;
    if (context->needs_input_grad(0)) {
      const Floats mean_gradient = strips.spread([&](int64_t c) { return sums[c] / count; });
      const Floats slope =
          strips.spread([&](int64_t c) { return products[c] / count * std::pow(inverse_deviations[c], 2); });
      const Floats scale = strips.spread([&](int64_t c) { return inverse_deviations[c] * weight[c]; });
      input_gradient = at::empty_like(input, channels_last(input));
      auto* out = input_gradient.mutable_data_ptr<float>();
      strips.for_each_block([&](int64_t first, int64_t values) {
        propagate(g + first, mean_gradient.data(), x + first, mean.data(), slope.data(), scale.data(), values,
                  strips.width(), out + first);
      });
    }
    return {input_gradient, (at::tensor(products) * saved[3]).to(at::kFloat), at::tensor(sums).to(at::kFloat),
            at::Tensor()};
  }
};

}  // namespace

at::Tensor batch_norm(const at::Tensor& input, const BatchNormState& state, bool training) {
  const bool is_inaccurate_in_libtorch =
      training && input.is_cpu() && input.dim() >= 4 && input.is_contiguous(channels_last(input));
  if (!is_inaccurate_in_libtorch) {
    return at::batch_norm(input, state.weight, state.bias, state.running_mean, state.running_var, training,
                          state.momentum, state.eps, /*cudnn_enabled=*/true);
  }
  const bool is_affine = state.weight.defined();
  return ChannelsLastBatchNorm::apply(input, is_affine ? state.weight : at::ones_like(state.running_mean),
                                      is_affine ? state.bias : at::zeros_like(state.running_mean), &state);
}

}  // namespace shardtrain
