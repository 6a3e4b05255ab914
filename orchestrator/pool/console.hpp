#pragma once

#include <optional>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"
#include "lib/run/run.hpp"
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

/// Shows a run's progress: on a terminal in one line that is redrawn, and elsewhere now and then.
class Console : public RunObserver {
 public:
  /// `run` must outlive the console.
  explicit Console(Run& run);
  ~Console() override { show_status_line(""); }

  [[nodiscard]] bool can_redraw() const { return can_redraw_; }
  /// `samples_done` counts within the next round's tasks of `kind`.
  Progress measure(TaskKind kind, int64_t samples_done);
  [[nodiscard]] bool wants_progress() const;
  void show_progress(Progress progress, const std::vector<JobView>& jobs);
  void on_commit() override;

 private:
  const Run* run_;
  bool can_redraw_;
  Stopwatch since_shown_;
  std::optional<int64_t> first_samples_;  ///< When the first progress was seen; the rate leaves out start-up.
  Stopwatch since_first_samples_;
};

}  // namespace shardtrain
