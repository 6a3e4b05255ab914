#include "worker/train/loss_scale.hpp"

#include <format>

#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

constexpr int64_t first_exponent = 16;
constexpr int64_t lowest_exponent = -24;
constexpr int64_t steps_until_doubling = 2000;

}  // namespace

LossScale::LossScale(at::Device device)
    : halvings_(at::zeros({}, at::TensorOptions(at::kLong).device(device))),
      steady_steps_(at::zeros_like(halvings_)) {}

at::Tensor LossScale::factor() const { return (first_exponent - halvings_).to(at::kFloat).exp2(); }

at::Tensor LossScale::unscale(const Tensors& gradients) {
  at::Tensor overflowed = at::zeros_like(halvings_, at::kFloat);
  at::_amp_foreach_non_finite_check_and_unscale_(gradients, overflowed, factor().reciprocal());

  const at::Tensor halves = overflowed.gt(0);
  const at::Tensor doubles = steady_steps_.add_(1).masked_fill_(halves, 0).ge(steps_until_doubling);
  steady_steps_.masked_fill_(doubles, 0);
  halvings_.add_(halves.to(at::kLong) - doubles.to(at::kLong));
  return overflowed;
}

bool LossScale::has_collapsed() const { return first_exponent - halvings_.item<int64_t>() < lowest_exponent; }

NamedTensors LossScale::state() const {
  return {{std::format("{}loss_scale/halvings", optimizer_prefix), halvings_},
          {std::format("{}loss_scale/steady_steps", optimizer_prefix), steady_steps_}};
}

}  // namespace shardtrain
