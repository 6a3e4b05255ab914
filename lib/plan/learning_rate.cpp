#include "lib/plan/learning_rate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shardtrain {

double learning_rate(const TrainConfig& config, int64_t step, double progress) {
  const ScheduleConfig& schedule = config.schedule;
  double rate = config.optimizer.lr;
  if (schedule.name == ScheduleName::cosine) rate *= (1 + std::cos(std::numbers::pi * progress)) / 2;
  if (schedule.name == ScheduleName::piecewise) {
    rate = schedule.values[std::ranges::upper_bound(schedule.boundaries, step) - schedule.boundaries.begin()];
  }
  if (step < schedule.warmup_steps)
    rate *= static_cast<double>(step + 1) / static_cast<double>(schedule.warmup_steps);
  return rate;
}

}  // namespace shardtrain
