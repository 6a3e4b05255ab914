#pragma once

#include "lib/report/history/job_timer.hpp"
#include "lib/report/tensorboard/event_file.hpp"
#include "lib/run/run.hpp"

namespace shardtrain {

/// Records a run's history, and writes the TensorBoard file and the report. An error with these files causes
/// a warning, and never ends a run.
class HistoryRecorder : public RunObserver {
 public:
  /// Continues the stored history if the run resumes. `run` must outlive the recorder.
  explicit HistoryRecorder(Run& run);
  /// Writes the report once more, however the run has ended.
  ~HistoryRecorder() override;

  JobTimer& job_timer() { return job_timer_; }
  /// Brings the history up to now, and returns it.
  const History& history();

  /// Records that this process starts to run tasks.
  void note_start();
  void note_lost_attempt(const Task& task, const std::string& host, const std::string& cause);
  /// Rewrites the report if it is stale, because commits can be hours apart.
  void refresh();

  void on_trial(const TrialResult& trial) override;
  void on_outputs_written() override { record_last_commit(); }

 private:
  [[nodiscard]] double now() const { return earlier_seconds_ + clock_.seconds(); }
  [[nodiscard]] bool has_outputs() const { return run_->has_commit() && !run_->setup().config.data.is_null; }
  void record_last_commit();
  void publish();
  void attempt(const std::function<void()>& writing);

  const Run* run_;
  History history_;
  double earlier_seconds_ = 0;
  Stopwatch clock_;
  Stopwatch since_published_;
  JobTimer job_timer_;
  EventFile events_;
  int64_t recorded_round_ = -1;
  bool has_started_ = false;
  bool has_warned_ = false;
};

}  // namespace shardtrain
