#pragma once

#include <optional>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/base/log.hpp"
#include "lib/run/run.hpp"
#include "orchestrator/pool/pool_status.hpp"

namespace shardtrain {

/// A run's progress, as the progress line shows it.
struct Progress {
  std::string activity;  ///< An example is "epoch 2/10".
  double fraction = 0;   ///< This fraction of the whole run is done.
  std::optional<double> samples_per_second;
  std::optional<double> seconds_left;
  std::optional<double> loss;  ///< This is the training loss of the last round.
  std::string jobs;            ///< An example is "3 workers, 5 queued (Priority)".
};

/// Formats the line, with a bar if one fits in `columns`. With 0 columns, the line has no bar and is not cut.
std::string progress_line(const Progress& progress, int columns);

/// Shows a run's progress: in one redrawn line on a terminal, and otherwise in a line about once a minute.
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
  std::optional<int64_t> first_samples_;  ///< The rate starts at this first count, to leave out start-up.
  Stopwatch since_first_samples_;
};

}  // namespace shardtrain
