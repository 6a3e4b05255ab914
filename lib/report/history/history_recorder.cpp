#include "lib/report/history/history_recorder.hpp"

#include "lib/base/host.hpp"
#include "lib/base/retry.hpp"
#include "lib/report/history/measure.hpp"
#include "lib/report/html/page.hpp"

namespace shardtrain {

HistoryRecorder::HistoryRecorder(WorkDir work, const Claim& claim, std::function<void(std::string)> warn)
    : work_(std::move(work)),
      claim_(&claim),
      warn_(std::move(warn)),
      job_timer_(history_, [this] { return now(); }),
      events_(work_) {}

void HistoryRecorder::resume() {
  try {
    history_ = read_history(work_.history());
  } catch (const std::exception& error) {
    warn_(std::format("{}; the report will begin here", error.what()));
  }
  earlier_seconds_ = history_.seconds;
}

const History& HistoryRecorder::history() {
  if (has_started_) job_timer_.catch_up();
  return history_;
}

void HistoryRecorder::note_start() {
  has_started_ = true;
  history_.add(Start{now(), date_and_time(), host_name(), describe_versions()});
}

void HistoryRecorder::note_libtorch(const std::string& version) {
  if (!has_started_ || version.empty()) return;
  std::string& versions = history_.starts.back().versions;
  versions.insert(versions.find(','), ", LibTorch " + version);
}

void HistoryRecorder::note_lost_attempt(const Task& task, const std::string& host, const std::string& cause) {
  history_.add(LostAttempt{now(), task.describe(), host, cause});
}

void HistoryRecorder::note_commit(const Setup& setup, const Commit& commit) {
  end_curves_with(setup, commit, history_);
  attempt([&] {
    claim_->require_held();
    events_.end_with(commit.position.earlier_steps + commit.position.step, measure_round(setup, commit));
  });
  commit.ends_epoch() ? publish(setup, commit) : refresh(setup, commit);
}

void HistoryRecorder::refresh(const Setup& setup, const Commit& commit) {
  constexpr double most_seconds_unpublished = 10;
  if (since_published_.seconds() > most_seconds_unpublished) publish(setup, commit);
}

void HistoryRecorder::close(const Setup& setup, const Commit& commit) {
  job_timer_.leave_all();
  if (has_started_) publish(setup, commit);
}

void HistoryRecorder::publish(const Setup& setup, const Commit& commit) {
  since_published_.restart();
  const auto replace = [&](const fs::path& path, std::string_view text) {
    PendingFile file(path, Durability::cached);
    file.append(text);
    claim_->require_held();
    file.publish();
  };
  attempt([&] {
    replace(work_.history(), encode_history(history()));
    if (WorkDir::is_foreign_report(work_.report()))
      throw InputError("{} is not shardtrain's, so it is left as it is", work_.report().string());
    replace(work_.report(), report_page(work_, setup, commit, history_));
  });
}

void HistoryRecorder::attempt(const std::function<void()>& writing) {
  const auto warn_once = [&](const std::exception& error) {
    if (!std::exchange(has_warned_, true))
      warn_(std::format("the statistics may have gaps: {}", error.what()));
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
