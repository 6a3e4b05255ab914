#pragma once

#include <map>
#include <optional>

#include "lib/protocol/task.hpp"

namespace shardtrain {

/// Judges whether a task can be finished before the job's time limit. Times are seconds since the job began.
class TimeBudget {
 public:
  TimeBudget(std::optional<double> limit, double warning_lead)
      : end_(limit), limit_(limit.value_or(0)), warning_lead_(warning_lead) {}

  /// Only the first warning counts.
  void warn(double now);
  void record(const Task& task, double seconds);

  [[nodiscard]] std::optional<double> seconds_left(double now) const;
  /// Returns whether the task fits. With no timed task to go by, any task fits until a warning comes.
  [[nodiscard]] bool allows(const Task& task, double now) const;
  /// Returns whether another training task like the last one would fit.
  [[nodiscard]] bool allows_more(double now) const;
  /// Returns whether to save a task and leave, if the task needs `seconds` more in steps of `step_seconds`.
  [[nodiscard]] bool demands_pause(double seconds, double step_seconds, double now) const;

 private:
  std::optional<double> end_;
  double limit_;
  double warning_lead_;
  bool is_warned_ = false;
  std::map<TaskKind, double> seconds_per_sample_;
  std::optional<Task> last_training_;
};

}  // namespace shardtrain
