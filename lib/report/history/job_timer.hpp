#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "lib/protocol/result.hpp"
#include "lib/protocol/task.hpp"
#include "lib/report/history/history.hpp"

namespace shardtrain {

/// A job's activity, as seen from outside the job.
enum class Activity : std::uint8_t { queued, starting, idle, working };

/// Records each job's time in a history, by phase.
class JobTimer {
 public:
  /// `history` must outlive the timer.
  JobTimer(History& history, std::function<double()> now) : history_(&history), now_(std::move(now)) {}

  /// Sets a job's activity. Work counts as unfinished unless finish_task() or pause_task() ends it.
  void observe(const std::string& name, Activity activity);
  void finish_task(const std::string& name, TaskKind kind, const Result& result);
  /// Records that the job has saved its task for another job to finish.
  void pause_task(const std::string& name);
  void leave(const std::string& name);
  void leave_all();
  /// Records all time up to now, except the time of running tasks.
  void catch_up();

 private:
  struct Job {
    int lane = 0;
    Activity activity = Activity::queued;
    double since = 0;
    DeviceUse* device = nullptr;  ///< The device is null until the job's first result.
    PhaseSeconds before_device;
  };

  [[nodiscard]] Phase phase_of(const Job& job) const;
  void book(Job& job, const PhaseSeconds& seconds);
  void book_until_now(Job& job, Phase phase) { book(job, {phase, now_() - job.since}); }

  History* history_;
  std::function<double()> now_;
  std::map<std::string, Job> jobs_;
  std::set<int> free_lanes_;
  bool has_work_begun_ = false;
};

}  // namespace shardtrain
