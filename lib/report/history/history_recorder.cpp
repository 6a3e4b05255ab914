#include "lib/report/history/history_recorder.hpp"

#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/retry.hpp"
#include "lib/report/history/measure.hpp"
#include "lib/report/html/page.hpp"

namespace shardtrain {

HistoryRecorder::HistoryRecorder(Run& run)
    : run_(&run), job_timer_(history_, [this] { return now(); }), events_(run.work()) {
  run.add_observer(*this);
  if (!has_outputs()) return;
  try {
    history_ = read_history(run.work().history());
  } catch (const std::exception& error) {
    log_warning(std::format("{}; the report will begin here", error.what()));
  }
  earlier_seconds_ = history_.seconds;
  record_last_commit();
}

HistoryRecorder::~HistoryRecorder() {
  try {
    if (!has_outputs() || !run_->claim().is_held()) return;
    if (recorded_round_ != run_->last_commit().round) record_last_commit();
    job_timer_.leave_all();
    if (has_started_) publish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next start writes the report
  }
}

const History& HistoryRecorder::history() {
  if (has_started_) job_timer_.catch_up();
  return history_;
}

void HistoryRecorder::note_start() {
  has_started_ = true;
  history_.add(Start{now(), date_and_time(), host_name(), describe_versions()});
}

void HistoryRecorder::on_trial(const TrialResult& trial) {
  if (!has_started_ || trial.libtorch.empty()) return;
  std::string& versions = history_.starts.back().versions;
  if (versions.find("LibTorch") == std::string::npos)
    versions.insert(versions.find(','), ", LibTorch " + trial.libtorch);
}

void HistoryRecorder::note_lost_attempt(const Task& task, const std::string& host, const std::string& cause) {
  history_.add(LostAttempt{now(), task.describe(), host, cause});
}

void HistoryRecorder::record_last_commit() {
  const Setup& setup = run_->setup();
  const Commit& commit = run_->last_commit();
  recorded_round_ = commit.round;
  end_curves_with(setup, commit, history_);
  attempt([&] {
    run_->claim().require_held();
    events_.end_with(commit.position.earlier_steps + commit.position.step, measure_round(setup, commit));
  });
  commit.ends_epoch() ? publish() : refresh();
}

void HistoryRecorder::refresh() {
  constexpr double most_seconds_unpublished = 10;
  if (has_outputs() && since_published_.seconds() > most_seconds_unpublished) publish();
}

void HistoryRecorder::publish() {
  since_published_.restart();
  const WorkDir& work = run_->work();
  const auto replace = [&](const fs::path& path, std::string_view text) {
    PendingFile file(path, Durability::cached);
    file.append(text);
    run_->claim().require_held();
    file.publish();
  };
  attempt([&] {
    replace(work.history(), encode_history(history()));
    if (WorkDir::is_foreign_report(work.report()))
      throw InputError("{} is not shardtrain's, so it is left as it is", work.report().string());
    replace(work.report(), report_page(work, run_->setup(), run_->last_commit(), history_));
  });
}

void HistoryRecorder::attempt(const std::function<void()>& writing) {
  const auto warn_once = [&](const std::exception& error) {
    if (!std::exchange(has_warned_, true))
      log_warning(std::format("the statistics may have gaps: {}", error.what()));
  };
  try {
    retry_transient_io(writing);
  } catch (const std::system_error& error) {
    warn_once(error);
  } catch (const InputError& error) {
    warn_once(error);
  }
}

}  // namespace shardtrain
