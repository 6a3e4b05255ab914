#pragma once

#include <optional>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/report/run_log.hpp"
#include "orchestrator/pool/pool_status.hpp"

namespace shardtrain {

/// How far a run is, as the progress line shows it.
struct Progress {
  std::string activity;  ///< "epoch 2/10"
  double fraction = 0;   ///< Of the whole run.
  std::optional<double> samples_per_second;
  std::optional<double> seconds_left;
  std::optional<double> loss;  ///< At the last merge.
  std::string jobs;            ///< "3 workers, 5 queued (Priority)"
};

/// With a bar if there is room within `columns`; without, and uncut, if that is 0.
std::string progress_line(const Progress& progress, int columns);

/// A narrator that also shows progress: on a terminal in one line that is redrawn, elsewhere now and then.
class Console : public RunLog {
 public:
  explicit Console(Run& run) : RunLog(run, /*has_status_line=*/true) {}

  /// The comings and goings of workers, which are news on a cluster and noise on one host.
  void note(const std::string& line);

  /// `samples_done` counts within the next round's tasks of `kind`.
  Progress measure(TaskKind kind, int64_t samples_done);
  [[nodiscard]] bool wants_progress() const;
  void show_progress(Progress progress, const std::vector<JobView>& jobs);
  void show_commit();

 private:
  Stopwatch since_shown_;
  std::optional<int64_t> first_samples_;  ///< When the first progress was seen; the rate leaves out start-up.
  Stopwatch since_first_samples_;
};

}  // namespace shardtrain
