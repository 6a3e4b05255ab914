#pragma once

#include <fstream>
#include <optional>
#include <string>

#include "common/clock.hpp"
#include "common/run/run.hpp"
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

/// Tells the user what happens: on a terminal with one line that is redrawn, elsewhere in plain lines.
/// The run's log gets the plain lines either way.
class Console {
 public:
  /// `run` must outlive the console.
  Console(const Run& run, const std::vector<std::string>& command);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { erase_bar(); }

  void say(const std::string& line);
  void warn(const std::string& line);
  /// For what the terminal is told in another way.
  void log_only(const std::string& line);

  /// The comings and goings of workers, which are news on a cluster and noise on one host.
  void note(const std::string& line);

  /// `samples_done` counts within the next round's tasks of `kind`.
  Progress measure(TaskKind kind, int64_t samples_done);
  [[nodiscard]] bool wants_progress() const;
  void show_progress(Progress progress, const std::vector<JobView>& jobs);
  void show_commit();

 private:
  void say_unless_terminal(const std::string& line);
  void erase_bar();

  const Run* run_;
  std::ofstream log_;
  bool is_terminal_;
  bool shows_bar_ = false;
  Stopwatch since_shown_;
  std::optional<int64_t> first_samples_;  ///< When the first progress was seen; the rate leaves out start-up.
  Stopwatch since_first_samples_;
};

}  // namespace shardtrain
