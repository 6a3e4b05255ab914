#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "lib/protocol/result.hpp"
#include "lib/protocol/task.hpp"
#include "lib/report/history/history.hpp"

namespace shardtrain {

/// What a job can be seen to do from outside.
enum class Activity : std::uint8_t { queued, starting, idle, working };

/// Books the time of each job in a history.
class JobTimer {
 public:
  /// `history` must outlive this.
  JobTimer(History& history, std::function<double()> now) : history_(&history), now_(std::move(now)) {}

  /// Work that ends in none of the next two ways counts as unfinished.
  void observe(const std::string& name, Activity activity);
  void finish_task(const std::string& name, TaskKind kind, const Result& result);
  /// The job has saved its task for another to finish.
  void pause_task(const std::string& name);
  void leave(const std::string& name);
  void leave_all();
  /// Books all time up to now, except that of tasks under way.
  void catch_up();

 private:
  struct Job {
    int lane = 0;
    Activity activity = Activity::queued;
    double since = 0;
    DeviceUse* device = nullptr;  ///< Known from its first result on.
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
