#include "worker/train/metric_accumulator.hpp"

#include <cmath>

#include "lib/base/error.hpp"

namespace shardtrain {

void MetricAccumulator::add(int64_t samples, const at::Tensor& loss, const std::vector<ScoreSums>& scores) {
  constexpr std::size_t steps_per_transfer = 128;
  sizes_.push_back(samples);
  // The result of mse_loss keeps the memory of all the values that it averaged, but a clone does not.
  losses_.push_back(loss.detach().clone());
  scores_.resize(std::max(scores_.size(), scores.size()));
  for (std::size_t i = 0; i < scores.size(); ++i) scores_[i] += scores[i];
  if (sizes_.size() == steps_per_transfer) start_transfer();
  while (!transfers_.empty() && transfers_.front().arrival.is_reached()) add_first_transfer();
}

void MetricAccumulator::add_update(int64_t samples, double learning_rate, const at::Tensor& gradient_norm) {
  tally_.learning_rate += learning_rate * static_cast<double>(samples);
  if (gradient_norm.defined()) gradient_norms_.push_back(gradient_norm);
}

const Tally& MetricAccumulator::fetch() {
  if (!sizes_.empty()) start_transfer();
  while (!transfers_.empty()) add_first_transfer();
  for (const at::Tensor& on_device : std::exchange(gradient_norms_, {})) {
    // Under fp16, gradients overflow now and then.
    if (const auto norm = on_device.item<double>(); std::isfinite(norm))
      tally_ += {.gradient_norm = norm, .gradient_norms = 1};
  }
  return tally_ += {.scores = shardtrain::fetch(std::exchange(scores_, {}))};
}

void MetricAccumulator::start_transfer() {
  const at::Tensor losses = at::stack(std::exchange(losses_, {})).to(at::kDouble);
  transfers_.push_back({std::exchange(sizes_, {}), losses.to(at::kCPU, at::kDouble, /*non_blocking=*/true),
                        StreamMark(losses.device())});
  transfers_.back().arrival.set();
}

void MetricAccumulator::add_first_transfer() {
  const Transfer transfer = std::move(transfers_.front());
  transfers_.pop_front();
  transfer.arrival.wait();
  const auto* losses = transfer.losses.const_data_ptr<double>();
  for (std::size_t i = 0; i < transfer.sizes.size(); ++i, ++first_step_) {
    if (!std::isfinite(losses[i]))
      throw DivergenceError("the loss of batch {} is {}", first_step_ + 1, std::abs(losses[i]));
    tally_ += {.samples = transfer.sizes[i], .loss = losses[i] * static_cast<double>(transfer.sizes[i])};
  }
}

}  // namespace shardtrain
