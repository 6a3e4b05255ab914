#include "orchestrator/pool/job_tracker.hpp"

#include <algorithm>
#include <cmath>

#include "lib/base/interrupt.hpp"
#include "lib/base/process.hpp"
#include "lib/base/text.hpp"
#include "lib/launch/make_launcher.hpp"
#include "lib/launch/scheduler.hpp"

namespace shardtrain {

JobTracker::JobTracker(WorkDir work, const Claim& claim, const LaunchConfig& launch, JobTimer* timer)
    : work_(std::move(work)),
      claim_(&claim),
      launch_(launch),
      timer_(timer),
      launcher_(make_launcher(work_, launch, claim.number())),
      reports_(work_.reports()) {
  for (const JobStatus& status : launcher_->poll()) {
    if (status.state != JobState::ended) handle_job_state(status);
  }
  if (!jobs_.empty())
    log_info(std::format("adopted {} from an earlier orchestrator", counted(std::ssize(jobs_), "job")));
  for (const auto& [author, content] : reports_.receive()) {
    const auto job = jobs_.find(content.value("job", ""));
    // A pending job's status message dates from before the job was requeued.
    if (job == jobs_.end() || job->second.status.state == JobState::pending) {
      deregister(author);
    } else {
      handle_status(author, content);
    }
  }
}

JobTracker::~JobTracker() {
  try {
    if (!claim_->is_held()) leave_jobs();
  } catch (const std::system_error& error) {
    log_debug(error.what());
  }
}

JobTracker::Events JobTracker::poll_events() {
  launcher_->wait();
  throw_if_interrupted();
  if (claim_->seems_lost()) claim_->require_held();

  // This order ensures that a worker's last status is read before its job's end is handled.
  const std::vector<JobStatus> changes = launcher_->poll();
  for (const JobStatus& status : changes) {
    if (status.state != JobState::ended) handle_job_state(status);
  }
  const std::vector<Mailbox::Message> messages = reports_.receive();
  for (const auto& [author, content] : messages) {
    if (author != cancel_author) {
      handle_status(author, content);
    } else {
      throw_if_cancelled(content, claim_->number());
    }
  }
  count_silence(!messages.empty());
  for (const JobStatus& status : changes) {
    if (status.state == JobState::ended) handle_end(status);
  }
  std::erase_if(orphaned_scripts_,
                [](const auto& entry) { return entry.second.seconds() > seconds_to_stop; });
  fail_if_nothing_starts();
  for (const auto& [name, job] : jobs_) record_activity(job);
  return std::exchange(events_, {});
}

void JobTracker::handle_status(const std::string& worker_name, const WorkerStatus& report) {
  const auto found = jobs_.find(report.job);
  if (found == jobs_.end() || deregistered_.contains(worker_name)) {
    if (report.result && report.writing == 0 && report.failed_write != report.order)
      events_.results.push_back(
          {report.job, *report.result});  // Any worker's result is valid, as a task is a pure function.
    return deregister(worker_name);
  }
  Job& job = found->second;
  if (!job.worker || job.worker->name != worker_name) register_worker(job, worker_name, report);

  Worker& worker = job.worker.value();
  if (report.order == worker.last_order) worker.is_recalled = false;
  // Ranks watch each other's progress.
  const bool is_busy = worker.is_recalled || worker.unwritten || (worker.task && !worker.task->joint);
  // A worker that hangs before it reads an order keeps reporting the outcome of the order before.
  const bool has_answered = report.order == worker.last_order && report.writing == 0 &&
                            (report.result || report.failure || report.has_handed_over);
  if (!is_busy || report.activity != worker.report.activity || has_answered) {
    worker.silence = 0;
    worker.ignored_since.reset();
  }
  worker.report = report;
  job.has_trained = job.has_trained || report.has_saved;
  handle_written(job);
  if (worker.task && report.order == worker.last_order) handle_outcome(job);
  if (hosts_.is_set_aside(job.host)) dismiss(job);
  if (report.exit_reason.empty()) return;
  log_change(std::format("{} leaves: {}", label(job), report.exit_reason));
  job.has_announced_exit = true;
  if (timer_ != nullptr && worker.task && worker.task->can_pause) timer_->pause_task(report.job);
  retire_worker(job);
  launcher_->expect_end(report.job, /*is_explained=*/false);
}

void JobTracker::register_worker(Job& job, const std::string& worker_name, const WorkerStatus& report) {
  if (job.worker) {
    log_change(label(job) + " has been started again");
    note_lost_task(job, "its job was started again");
    retire_worker(job);
  }
  job = {.status = job.status, .host = report.host};
  Worker& worker = job.worker.emplace(worker_name, Mailbox(work_.orders(worker_name)));
  // An adopted worker goes on with its order.
  for (const auto& [author, content] : worker.orders.receive()) {
    if (author == stop_author) {
      if (const StopOrder stop = content; stop.number == worker.last_order) worker.stop_at = stop.stop_at;
      continue;
    }
    const Order last = content;
    worker.last_order = last.number;
    worker.assign(last);
    job.is_dismissed = !last.task && !last.is_recall;
    worker.is_recalled = last.is_recall;
  }
  if (hosts_.is_set_aside(job.host)) {
    ++failed_starts_;  // This delays the job's replacement.
    since_failed_start_.restart();
    last_failed_start_ = {job.status.job, job.status.id, JobState::ended,
                          "started on a host that is set aside"};
    return;
  }
  failed_starts_ = 0;
  log_change(label(job) + " has joined");
}

void JobTracker::handle_outcome(Job& job) {
  Worker& worker = job.worker.value();
  const WorkerStatus& report = worker.report;
  if (!report.result && !report.failure && !report.has_handed_over) return;
  const Task task = worker.task.value();
  job.has_trained = job.has_trained || task.kind == TaskKind::train;
  if (timer_ != nullptr && report.result) timer_->finish_task(report.job, task.kind, *report.result);
  if (timer_ != nullptr && report.has_handed_over) timer_->pause_task(report.job);
  worker.assign({});
  if (report.failure && report.failure->kind == FailureKind::script && task.context &&
      task.context->is_ahead) {
    events_.hand_overs.push_back(
        {report.task_id, 0});  // Being ahead may be the cause. Any other shows again.
  } else if (report.failure) {
    events_.failed_attempts.push_back({report.task_id, report.job, report.host, *report.failure});
  } else {
    worker.unwritten = {task, report.task_id, report.order, report.result, report.samples_done};
    handle_written(job);
  }
  // After a failure the worker's device may be in any state, so the next attempt gets a new process.
  // A script gets one from its worker, so the job need not queue again.
  if ((report.failure && report.failure->kind != FailureKind::script) ||
      launch_.worker_lifetime == WorkerLifetime::task)
    dismiss(job);
}

void JobTracker::handle_written(Job& job) {
  Worker& worker = job.worker.value();
  const WorkerStatus& report = worker.report;
  if (!worker.unwritten || report.writing == worker.unwritten->order) return;
  const Outcome outcome = std::exchange(worker.unwritten, std::nullopt).value();
  if (outcome.is_needless) return;
  // A failure that the next write has replaced may have gone unseen.
  if (report.failed_write >= outcome.order) {
    events_.failed_attempts.push_back({outcome.task_id, report.job, report.host, report.write_failure});
    dismiss(job);
  } else if (outcome.result) {
    events_.results.push_back({report.job, *outcome.result});
    hosts_.credit(report.host);
  } else {
    events_.hand_overs.push_back({outcome.task_id, outcome.samples_done});
  }
}

void JobTracker::ignore_writes(const std::function<bool(const std::string& task_id)>& is_needless) {
  for (auto& [name, job] : jobs_) {
    if (job.worker && job.worker->unwritten && is_needless(job.worker->unwritten->task_id))
      job.worker->unwritten->is_needless = true;
  }
}

void JobTracker::handle_job_state(const JobStatus& status) {
  Job& job = jobs_[status.job];
  ids_[status.job] = status.id;
  if (status.is_held && !job.status.is_held)
    log_warning(std::format("job {} is held, and will not start until someone releases it", status.id));
  const JobState before = std::exchange(job.status, status).state;
  if (status.state == JobState::suspended && before != JobState::suspended) {
    log_warning(
        std::format("{} is suspended{}{}", label(job), status.detail.empty() ? "" : ": ", status.detail));
  }
  if (status.state != JobState::pending || before == JobState::pending) return;
  log_change(label(job) + " has been requeued");
  note_lost_task(job, "its job was requeued");
  retire_worker(job);
  job = {.status = status};
}

bool JobTracker::is_stalled(const Job& job) const {
  return job.status.state == JobState::suspended ||
         (job.worker && job.worker->silence > launch_.worker_timeout);
}

void JobTracker::record_activity(const Job& job) const {
  if (timer_ == nullptr) return;
  const std::string& name = job.status.job;
  if (job.is_dismissed || job.has_announced_exit) return timer_->leave(name);
  const bool is_queued = launch_.is_batch() && job.status.state != JobState::running;
  if (!job.worker) return timer_->observe(name, is_queued ? Activity::queued : Activity::starting);
  const std::optional<Task>& task = job.worker->task;
  const bool works = task && (task->kind == TaskKind::train || task->kind == TaskKind::validate);
  timer_->observe(name, works ? Activity::working : Activity::idle);
}

void JobTracker::note_lost_task(const Job& job, const std::string& cause) {
  if (const std::optional<Task>& task = job.worker ? job.worker->task : job.unfinished)
    events_.lost_tasks.push_back({*task, job.host, cause});
}

void JobTracker::retire_worker(Job& job) {
  if (!job.worker) return;
  const std::optional<Outcome>& unwritten = job.worker->unwritten;
  job.unfinished = job.worker->task || !unwritten ? job.worker->task : unwritten->task;
  events_.departures.push_back(job.worker->name);
  deregister(job.worker->name);
  job.worker.reset();
}

/// A worker that is still alive exits when it finds its orders removed.
void JobTracker::deregister(const std::string& worker_name) {
  deregistered_.insert(worker_name);
  reports_.remove(worker_name);
  work_.remove_orders(worker_name);
}

std::vector<TaskQueue::Worker> JobTracker::workers() const {
  std::vector<TaskQueue::Worker> all;
  all.reserve(jobs_.size());
  for (const auto& [task_id, age] : orphaned_scripts_) all.push_back({.task_id = task_id});
  for (const auto& [name, job] : jobs_) {
    if (!job.worker || job.is_dismissed || is_stalled(job) || job.worker->is_recalled) {
      const std::optional<Task>& task = job.worker ? job.worker->task : job.unfinished;
      if (task && task->script) all.push_back({.task_id = task->id()});
      continue;
    }
    const Worker& worker = *job.worker;
    const WorkerStatus& report = worker.report;
    const bool is_current = report.order == worker.last_order;
    all.push_back({worker.name, worker.task_id, is_current ? report.samples_done : worker.samples_before,
                   worker.task_age, job.host, is_current ? worker.silence : worker.task_age,
                   report.samples_per_second, report.seconds_to_load, worker.stop_at,
                   worker.unwritten.has_value()});
    if (const std::optional<Outcome>& outcome = worker.unwritten) {
      all.push_back({.task_id = outcome->task_id,
                     .samples_done = outcome->result ? outcome->result->tally.samples : outcome->samples_done,
                     .seconds = outcome->age,
                     .pace = report.samples_per_second,
                     .stop_at = outcome->result ? std::nullopt : std::optional(outcome->samples_done)});
    }
  }
  return all;
}

void JobTracker::keep_size(int size, int needed) {
  std::vector<Job*> staying;
  int stalled = 0;
  for (auto& [name, job] : jobs_) {
    if (is_stalled(job)) {
      ++stalled;
    } else if (!job.is_dismissed) {
      staying.push_back(&job);
    }
  }
  // A stalled worker's return can cause a surplus. Unstarted jobs are dismissed first, then idle workers.
  std::ranges::stable_partition(staying, [](const Job* job) { return !job->worker; });
  auto surplus = std::ssize(staying) - size;
  for (Job* job : staying) {
    if (surplus > 0 && !(job->worker && job->worker->has_work())) {
      dismiss(*job);
      --surplus;
    }
  }

  const double pause =
      (launch_.is_batch() ? launch_.poll_interval : 0.1) * std::ldexp(1, std::min(failed_starts_ - 1, 7));
  if (failed_starts_ > 0 && since_failed_start_.seconds() < pause) return;
  const int most_jobs = std::min(size + std::min(stalled, size), launch_.max_jobs.value_or(2 * size));
  const int missing =
      std::min(most_jobs - static_cast<int>(jobs_.size()), needed - static_cast<int>(staying.size()));
  if (missing <= 0) return;
  for (const std::string& name : launcher_->submit(missing)) {
    jobs_[name].status.job = name;
    record_activity(jobs_[name]);
  }
}

void JobTracker::dismiss(Job& job) {
  if (std::exchange(job.is_dismissed, true)) return;
  record_activity(job);
  if (job.worker && !job.worker->task && !job.worker->is_recalled && !is_stalled(job)) {
    events_.departures.push_back(job.worker->name);
    order({{job.worker->name, {}}});
    launcher_->expect_end(job.status.job, /*is_explained=*/true);
  } else {
    job.is_cancelled = true;
    launcher_->cancel(job.status.job);
  }
}

bool JobTracker::dismiss_if_older(const std::string& worker_name, int64_t round) {
  Job& job = job_of(worker_name);
  const bool is_older = job.worker.value().first_round.value_or(round) < round;
  if (is_older) dismiss(job);
  return is_older;
}

void JobTracker::dismiss_older_workers(int64_t round) {
  for (auto& [name, job] : jobs_) {
    if (job.worker) dismiss_if_older(job.worker->name, round);
  }
}

void JobTracker::shut_down() {
  for (auto& [name, job] : jobs_) dismiss(job);
  failed_starts_ = 0;
  const double patience = launch_.is_batch() ? std::min(launch_.poll_interval, 3.0) + 1 : 5;
  for (const Stopwatch waited; !jobs_.empty() && waited.seconds() < patience;) poll_events();
  launcher_.reset();
  work_.clear_pool();
  work_.remove_worker_scripts();
}

std::vector<JobView> JobTracker::view() const {
  std::vector<JobView> views;
  for (const auto& [name, job] : jobs_) {
    JobView& view = views.emplace_back(view_of(job.status));
    view.host = job.host;
    if (job.is_dismissed || job.has_announced_exit) {
      view.state = "leaving";
    } else if (job.worker && job.status.state != JobState::suspended) {
      view.state = is_stalled(job) ? "silent" : job.worker->task ? "working" : "idle";
      view.detail = job.worker->task ? job.worker->task->describe() : "";
      view.seconds_left = job.worker->report.seconds_left;
    } else if (job.status.state == JobState::running) {
      view.state = "starting";
    }
  }
  return views;
}

std::string JobTracker::label(const Job& job) const {
  return std::format("{} {}{}{}", launch_.is_batch() ? "job" : "worker",
                     job.status.id.empty() ? job.status.job : job.status.id, job.host.empty() ? "" : " on ",
                     job.host);
}

fs::path JobTracker::log_of(const std::string& job_name) const {
  const auto known = ids_.find(job_name);
  return work_.worker_log(launch_.is_batch() && known != ids_.end() && !known->second.empty()
                              ? log_name(known->second)
                              : job_name);
}

std::string JobTracker::describe_log(const std::string& job_name) const {
  const fs::path log = log_of(job_name);
  return path_exists(log) ? std::format("  log: {}\n{}", log.string(), read_tail(log, 8))
                          : "  it wrote no log at " + log.string();
}

}  // namespace shardtrain
