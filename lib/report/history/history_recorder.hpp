#pragma once

#include <functional>
#include <string>

#include "lib/base/clock.hpp"
#include "lib/report/history/job_timer.hpp"
#include "lib/report/tensorboard/event_file.hpp"
#include "lib/run/claim.hpp"
#include "lib/run/commit.hpp"

namespace shardtrain {

/// Keeps a run's history, and from it TensorBoard's file and the report. Trouble with these is worth a
/// warning, and never ends a run.
class HistoryRecorder {
 public:
  /// `claim` must outlive this.
  HistoryRecorder(WorkDir work, const Claim& claim, std::function<void(std::string)> warn);
  HistoryRecorder(const HistoryRecorder&) = delete;
  HistoryRecorder& operator=(const HistoryRecorder&) = delete;
  ~HistoryRecorder() = default;

  /// Goes on from the stored history.
  void resume();
  JobTimer& job_timer() { return job_timer_; }
  /// Brought up to now.
  const History& history();

  /// This process begins to have work done.
  void note_start();
  /// Adds to the last start's versions, unless `version` is empty.
  void note_libtorch(const std::string& version);
  void note_lost_attempt(const Task& task, const std::string& host, const std::string& cause);
  /// The run has reached this commit, or gone back to it.
  void note_commit(const Setup& setup, const Commit& commit);
  /// Between commits, which can be hours apart. Writes only if the report has grown old.
  void refresh(const Setup& setup, const Commit& commit);
  /// Once the process is done, for whatever reason.
  void close(const Setup& setup, const Commit& commit);

 private:
  [[nodiscard]] double now() const { return earlier_seconds_ + clock_.seconds(); }
  void publish(const Setup& setup, const Commit& commit);
  void attempt(const std::function<void()>& writing);

  WorkDir work_;
  const Claim* claim_;
  std::function<void(std::string)> warn_;
  History history_;
  double earlier_seconds_ = 0;
  Stopwatch clock_;
  Stopwatch since_published_;
  JobTimer job_timer_;
  EventFile events_;
  bool has_started_ = false;
  bool has_warned_ = false;
};

}  // namespace shardtrain
