#include "worker/scorekeeper.hpp"

#include <cmath>

#include "common/error.hpp"

namespace shardtrain {
namespace {

std::vector<double> take_values(std::vector<at::Tensor>& scalars) {
  if (scalars.empty()) return {};
  const at::Tensor values = at::stack(std::exchange(scalars, {})).to(at::kCPU, at::kDouble);
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

}  // namespace

void Scorekeeper::add(int64_t samples, const at::Tensor& loss, std::vector<Score> scores) {
  constexpr std::size_t steps_per_fetch = 128;
  sizes_.push_back(samples);
  losses_.push_back(loss.detach());
  tally_ += {.scores = std::move(scores)};
  if (sizes_.size() == steps_per_fetch) fetch();
}

const Tally& Scorekeeper::fetch() {
  const std::vector<double> losses = take_values(losses_);
  for (std::size_t i = 0; i < sizes_.size(); ++i, ++first_step_) {
    if (!std::isfinite(losses[i]))
      throw DivergenceError("the loss of batch {} is {}", first_step_ + 1, std::abs(losses[i]));
    const auto samples = static_cast<double>(sizes_[i]);
    tally_ += {.samples = sizes_[i], .loss = losses[i] * samples};
  }
  sizes_.clear();
  return tally_;
}

}  // namespace shardtrain
