#include "worker/serve/time_budget.hpp"

#include <algorithm>

namespace shardtrain {
namespace {

constexpr double slowdown = 1.25;
constexpr double seconds_to_report = 2;

/// A joint task ends by the clock, so it takes as long as the previous one, whatever its sample count.
double size_of(const Task& task) {
  return task.joint ? 1 : static_cast<double>(task.samples.positions.size());
}

}  // namespace

void TimeBudget::warn(double now) {
  if (std::exchange(is_warned_, true)) return;
  end_ = std::min(now + warning_lead_, end_.value_or(now + warning_lead_));
}

void TimeBudget::record(const Task& task, double seconds) {
  if (task.kind == TaskKind::trial) return;  // A trial's time is mostly warm-up.
  seconds_per_sample_[task.kind] = seconds / size_of(task);
  if (task.kind == TaskKind::train) last_training_ = task;
}

std::optional<double> TimeBudget::seconds_left(double now) const {
  return end_ ? std::optional(std::max(0.0, *end_ - now)) : std::nullopt;
}

bool TimeBudget::allows(const Task& task, double now) const {
  if (!end_) return true;
  if (task.joint && is_warned_) return false;
  auto pace = seconds_per_sample_.find(task.kind);
  if (pace == seconds_per_sample_.end()) pace = seconds_per_sample_.find(TaskKind::train);
  if (pace == seconds_per_sample_.end()) return !is_warned_;
  return now + slowdown * pace->second * size_of(task) + seconds_to_report <= *end_;
}

bool TimeBudget::allows_more(double now) const {
  return last_training_ ? allows(*last_training_, now) : !is_warned_;
}

bool TimeBudget::demands_pause(double seconds, double step_seconds, double now) const {
  if (!end_ || now + slowdown * seconds + seconds_to_report <= *end_) return false;
  const double time_to_save = std::clamp(limit_ / 10, seconds_to_report, 60.0);
  return is_warned_ || now + 2 * step_seconds + time_to_save >= *end_;
}

}  // namespace shardtrain
