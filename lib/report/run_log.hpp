#pragma once

#include "lib/base/log.hpp"
#include "lib/report/history/history.hpp"
#include "lib/run/run.hpp"

namespace shardtrain {

/// Logs a run's plan, each merge and epoch, and its outcome.
class RunLog : public RunObserver {
 public:
  /// Logs the plan and where the run resumes. Merges are logged at `merge_level`. `run` must outlive the log.
  explicit RunLog(Run& run, LogLevel merge_level = LogLevel::info);

  void on_trial(const TrialResult& trial) override;
  void on_commit() override;
  void log_outcome(const History& history) const;

 private:
  void log_plan() const;

  const Run* run_;
  LogLevel merge_level_;
};

}  // namespace shardtrain
