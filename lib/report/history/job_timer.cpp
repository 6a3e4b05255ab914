#include "lib/report/history/job_timer.hpp"

#include <algorithm>

namespace shardtrain {

void JobTimer::observe(const std::string& name, Activity activity) {
  if (activity == Activity::working && !has_work_begun_) {
    catch_up();
    has_work_begun_ = true;
  }
  const auto [entry, is_new] = jobs_.try_emplace(name);
  Job& job = entry->second;
  if (is_new) {
    job.lane = free_lanes_.empty() ? static_cast<int>(jobs_.size()) - 1
                                   : free_lanes_.extract(free_lanes_.begin()).value();
    job.since = now_();
  } else if (job.activity != activity) {
    book_until_now(job, phase_of(job));
  }
  job.activity = activity;
}

void JobTimer::finish_task(const std::string& name, TaskKind kind, const Result& result) {
  const auto found = jobs_.find(name);
  if (found == jobs_.end() || found->second.activity != Activity::working) return;
  Job& job = found->second;
  const Tally& tally = result.tally;
  // A tally covers all ranks, and any earlier part of a paused task, so it gives shares rather than times.
  const double span = now_() - job.since;
  const double task_seconds =
      tally.seconds / static_cast<double>(std::max<std::size_t>(result.parts.size(), 1));
  const double busy = std::min(span, task_seconds);
  const double scale = tally.seconds > 0 ? busy / tally.seconds : 0;
  PhaseSeconds seconds;
  seconds[Phase::data_wait] = scale * tally.data_wait_seconds;
  seconds[Phase::merge_wait] = scale * tally.exchange_seconds;
  seconds[Phase::compute] = std::max(0.0, busy - seconds.total());

  // A worker's first task begins with building the model.
  book(job, {job.device == nullptr ? Phase::start_up : Phase::merge_wait, span - busy});
  book(job, seconds);
  job.activity = Activity::idle;

  job.device = &history_->devices[result.host][result.device];
  job.device->seconds.add(std::exchange(job.before_device, {}));
  ++job.device->tasks;
  if (kind == TaskKind::train) {
    job.device->samples += tally.samples;
    job.device->training_seconds += task_seconds;
  }
  if (job.lane >= Timeline::most_rows) return;
  history_->lane_hosts.resize(std::max<std::size_t>(history_->lane_hosts.size(), job.lane + 1));
  history_->lane_hosts[job.lane] = result.host;
}

void JobTimer::pause_task(const std::string& name) {
  const auto found = jobs_.find(name);
  if (found == jobs_.end() || found->second.activity != Activity::working) return;
  book_until_now(found->second, Phase::compute);
  found->second.activity = Activity::idle;
}

void JobTimer::leave(const std::string& name) {
  const auto gone = jobs_.extract(name);
  if (!gone) return;
  book_until_now(gone.mapped(), phase_of(gone.mapped()));
  free_lanes_.insert(gone.mapped().lane);
}

void JobTimer::leave_all() {
  while (!jobs_.empty()) leave(std::string(jobs_.begin()->first));
}

void JobTimer::catch_up() {
  for (auto& [name, job] : jobs_) {
    if (job.activity != Activity::working) book_until_now(job, phase_of(job));
  }
  history_->seconds = now_();
}

Phase JobTimer::phase_of(const Job& job) const {
  if (job.activity == Activity::queued) return Phase::queue;
  if (job.activity == Activity::working) return Phase::unfinished;
  return job.activity == Activity::idle && has_work_begun_ ? Phase::merge_wait : Phase::start_up;
}

void JobTimer::book(Job& job, const PhaseSeconds& seconds) {
  history_->timeline.add(job.lane, job.since, seconds);
  (job.device != nullptr ? job.device->seconds : job.before_device).add(seconds);
  job.since += seconds.total();
}

}  // namespace shardtrain
