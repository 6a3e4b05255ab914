#include "orchestrator/pool/crew.hpp"

#include <algorithm>
#include <cmath>

#include "common/interrupt.hpp"
#include "common/text.hpp"

namespace shardtrain {
namespace {

constexpr int most_false_starts = 5;

}  // namespace

Crew::Crew(const Run& run, std::unique_ptr<Launcher> launcher, Console& console)
    : run_(&run),
      launch_(run.setup().config.launch),
      console_(&console),
      launcher_(std::move(launcher)),
      reports_(run.work().reports()) {
  for (const JobStatus& status : launcher_->poll()) {
    if (status.state != JobState::ended) take_state(status);
  }
  if (!jobs_.empty())
    console.say(std::format("adopted {} from an earlier orchestrator", counted(std::ssize(jobs_), "job")));
  for (const auto& [author, content] : reports_.news()) {
    const auto job = jobs_.find(content.value("job", ""));
    // The report of a job that waits is from before it was requeued.
    if (job == jobs_.end() || job->second.status.state == JobState::pending) {
      disown(author);
    } else {
      take_report(author, content);
    }
  }
}

Crew::News Crew::gather_news() {
  launcher_->wait();
  throw_if_interrupted();
  if (run_->claim().seems_lost()) run_->claim().require_held();

  // In this order, a worker's last report is read before its job's end is.
  const std::vector<JobStatus> changes = launcher_->poll();
  for (const JobStatus& status : changes) {
    if (status.state != JobState::ended) take_state(status);
  }
  const std::vector<Noticeboard::Notice> notices = reports_.news();
  for (const auto& [author, content] : notices) {
    if (author != cancel_author) {
      take_report(author, content);
    } else if (content.value("claim", int64_t{0}) == run_->claim().number()) {
      throw Cancelled();
    }
  }
  count_silence(!notices.empty());
  for (const JobStatus& status : changes) {
    if (status.state == JobState::ended) take_end(status);
  }
  return std::exchange(news_, {});
}

void Crew::take_report(const std::string& worker_name, const Report& report) {
  const auto found = jobs_.find(report.job);
  if (found == jobs_.end() || disowned_.contains(worker_name)) {
    if (report.result)
      news_.results.push_back(*report.result);  // as good as anyone's: a task is a pure function
    return disown(worker_name);
  }
  Job& job = found->second;
  if (!job.worker || job.worker->name != worker_name) welcome(job, worker_name, report);

  Worker& worker = job.worker.value();
  worker.report = report;
  worker.silence = 0;
  worker.ignored_since.reset();
  if (worker.task && report.order == worker.last_order) take_outcome(job);
  if (report.farewell.empty()) return;
  console_->note(std::format("{} leaves: {}", label(job), report.farewell));
  job.said_farewell = true;
  retire_worker(job);
  launcher_->expect_end(report.job, /*is_explained=*/false);
}

void Crew::welcome(Job& job, const std::string& worker_name, const Report& report) {
  if (job.worker) {
    console_->note(label(job) + " has been started again");
    retire_worker(job);
  }
  job = {.status = job.status, .host = report.host};
  Worker& worker = job.worker.emplace(worker_name, Noticeboard(run_->work().orders(worker_name)));
  // An adopted worker goes on with its order.
  for (const auto& [author, content] : worker.orders.news()) {
    const Order last = content;
    worker.last_order = last.number;
    worker.assign(last.task);
    job.is_dismissed = !last.task;
  }
  false_starts_ = 0;
  console_->note(label(job) + " has joined");
}

void Crew::take_outcome(Job& job) {
  Worker& worker = job.worker.value();
  const Report& report = worker.report;
  if (!report.result && !report.failure) return;
  job.has_trained = job.has_trained || worker.task.value().kind == TaskKind::train;
  if (report.result) news_.results.push_back(*report.result);
  if (report.failure) news_.mishaps.push_back({report.task_id, report.job, report.host, *report.failure});
  worker.assign(std::nullopt);
  // After a failure its device may be in any state, so the next attempt gets a new process.
  if (report.failure || launch_.worker_lifetime == WorkerLifetime::task) dismiss(job);
}

void Crew::take_state(const JobStatus& status) {
  Job& job = jobs_[status.job];
  const JobState before = std::exchange(job.status, status).state;
  if (status.state == JobState::suspended && before != JobState::suspended) {
    console_->warn(
        std::format("{} is suspended{}{}", label(job), status.detail.empty() ? "" : ": ", status.detail));
  }
  if (status.state != JobState::pending || before == JobState::pending) return;
  console_->note(label(job) + " has been requeued");
  retire_worker(job);
  job = {.status = status};
}

void Crew::take_end(const JobStatus& status) {
  const auto found = jobs_.find(status.job);
  if (found == jobs_.end()) return;
  retire_worker(found->second);
  found->second.status = status;
  const Job job = std::move(jobs_.extract(found).mapped());
  const Ending ending = status.ending;
  if (job.is_dismissed || ending == Ending::never_queued) return;
  if (job.host.empty()) return take_false_start(status);

  // A signal ends a worker with a failure status, but if the worker saw it coming, that was no crash.
  const bool is_crash = ending == Ending::crashed && !job.said_farewell;
  const bool is_unexplained = ending == Ending::unknown && !job.said_farewell;
  // Only a task that has had a job's whole time can be too long for it.
  const bool is_too_long = ending == Ending::out_of_time && !job.has_trained;
  const bool is_expected = job.said_farewell && (ending == Ending::completed || ending == Ending::crashed ||
                                                 ending == Ending::unknown);
  const std::string log = run_->work().worker_log(status.job);
  if (!is_expected) console_->warn(std::format("{} {}; log: {}", label(job), status.detail, log));
  if (job.unfinished && (is_crash || is_unexplained || is_too_long || ending == Ending::out_of_memory)) {
    const std::string advice = is_too_long ? "; raise launch.time, or shorten tasks with merge.every" : "";
    news_.mishaps.push_back({job.unfinished->id(),
                             status.job,
                             job.host,
                             {.message = "its worker " + status.detail + advice},
                             is_unexplained});
  }
}

void Crew::take_false_start(const JobStatus& status) {
  const fs::path log = run_->work().worker_log(status.job);
  const bool never_started = status.ending == Ending::unknown && !has_appeared(log);
  if (status.ending == Ending::taken_away || never_started)
    return console_->note(std::format("job {} {}", status.id, status.detail));
  since_false_start_.restart();
  if (++false_starts_ < most_false_starts) {
    return console_->warn(
        std::format("job {} {} before its first task; log: {}", status.id, status.detail, log.string()));
  }
  for (const Stopwatch waited; !has_appeared(log) && waited.seconds() < std::min(launch_.file_grace, 10.0);)
    sleep_interruptibly(Seconds(0.5));
  throw Error("{} jobs in a row ended before their first task; the last, {}, {}\n{}", false_starts_,
              status.id, status.detail, describe_log(status.job));
}

/// Silence alone proves nothing, since the file server may be stalling. A silent worker is only relieved of
/// its task, and is given up once it has stayed silent for as long again while others were heard.
void Crew::count_silence(bool heard_anyone) {
  const double watched = watch_.step();
  for (auto& [name, job] : jobs_) {
    if (!job.worker || job.status.state == JobState::suspended) continue;
    const bool was_stalled = is_stalled(job);
    const double silence = job.worker->silence += watched;
    if (!was_stalled && is_stalled(job)) {
      console_->warn(std::format("{} has been silent for {}; others take over its work", label(job),
                                 describe_seconds(silence)));
    }
    if (!heard_anyone || !was_stalled) continue;
    if (!job.worker->ignored_since) job.worker->ignored_since = silence;
    if (silence - *job.worker->ignored_since < launch_.worker_timeout) continue;
    console_->warn(std::format("{} has hung or was lost with its node; log: {}", label(job),
                               run_->work().worker_log(name).string()));
    retire_worker(job);
    dismiss(job);
  }
}

bool Crew::is_stalled(const Job& job) const {
  return job.status.state == JobState::suspended ||
         (job.worker && job.worker->silence > launch_.worker_timeout);
}

void Crew::retire_worker(Job& job) {
  if (!job.worker) return;
  job.unfinished = job.worker->task;
  news_.departures.push_back(job.worker->name);
  disown(job.worker->name);
  job.worker.reset();
}

/// A worker that still lives leaves when it finds its orders gone.
void Crew::disown(const std::string& worker_name) {
  disowned_.insert(worker_name);
  reports_.remove(worker_name);
  run_->work().remove_orders(worker_name);
}

std::vector<TaskQueue::Worker> Crew::workers() const {
  std::vector<TaskQueue::Worker> all;
  for (const auto& [name, job] : jobs_) {
    if (!job.worker || job.is_dismissed || is_stalled(job)) continue;
    const Worker& worker = *job.worker;
    all.push_back({worker.name, worker.task_id,
                   worker.report.order == worker.last_order ? worker.report.samples_done : 0});
  }
  return all;
}

void Crew::order(const std::string& worker_name, const Task& task, const std::vector<Stretch>& upcoming) {
  send(jobs_.at(worker_name.substr(0, worker_name.rfind('-'))), {.task = task, .upcoming = upcoming});
}

void Crew::send(Job& job, Order order) {
  constexpr int64_t orders_per_claim =
      1'000'000;  // so that no number repeats one of an earlier orchestrator's
  Worker& worker = job.worker.value();
  order.number = worker.last_order =
      std::max(worker.last_order + 1, (run_->claim().number() - 1) * orders_per_claim);
  worker.assign(order.task);
  worker.orders.post("order", order.number, order);
  launcher_->nudge(job.status.job);
}

void Crew::keep_size(int size, int needed) {
  std::vector<Job*> staying;
  int stalled = 0;
  for (auto& [name, job] : jobs_) {
    if (is_stalled(job)) {
      ++stalled;
    } else if (!job.is_dismissed) {
      staying.push_back(&job);
    }
  }
  // Too many, as when a stalled worker has come back: those that have not started go first, then idle ones.
  std::ranges::stable_partition(staying, [](const Job* job) { return !job->worker; });
  auto surplus = std::ssize(staying) - size;
  for (Job* job : staying) {
    if (surplus > 0 && !(job->worker && job->worker->task)) {
      dismiss(*job);
      --surplus;
    }
  }

  const double pause = (launch_.is_batch() ? launch_.poll_interval : 0.1) * std::ldexp(1, false_starts_ - 1);
  if (false_starts_ > 0 && since_false_start_.seconds() < pause) return;
  const int most_jobs = std::min(size + std::min(stalled, size), launch_.max_jobs.value_or(2 * size));
  const int missing =
      std::min(most_jobs - static_cast<int>(jobs_.size()), needed - static_cast<int>(staying.size()));
  if (missing <= 0) return;
  for (const std::string& name : launcher_->submit(missing)) jobs_[name].status.job = name;
}

void Crew::dismiss(Job& job) {
  if (std::exchange(job.is_dismissed, true)) return;
  if (job.worker && !job.worker->task && !is_stalled(job)) {
    news_.departures.push_back(job.worker->name);
    send(job, {});
    launcher_->expect_end(job.status.job, /*is_explained=*/true);
  } else {
    launcher_->cancel(job.status.job);
  }
}

void Crew::dismiss_workers() {
  for (auto& [name, job] : jobs_) {
    if (job.worker) dismiss(job);
  }
}

void Crew::disband() {
  for (auto& [name, job] : jobs_) dismiss(job);
  const double patience = launch_.is_batch() ? std::min(launch_.poll_interval, 3.0) + 1 : 5;
  for (const Stopwatch waited; !jobs_.empty() && waited.seconds() < patience;) gather_news();
  launcher_.reset();
  run_->work().clear_pool();
  run_->work().remove_worker_scripts();
}

std::vector<JobView> Crew::view() const {
  std::vector<JobView> views;
  for (const auto& [name, job] : jobs_) {
    JobView& view = views.emplace_back(view_of(job.status));
    view.host = job.host;
    if (job.is_dismissed || job.said_farewell) {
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

std::string Crew::label(const Job& job) const {
  return std::format("{} {}{}{}", launch_.is_batch() ? "job" : "worker",
                     job.status.id.empty() ? job.status.job : job.status.id, job.host.empty() ? "" : " on ",
                     job.host);
}

std::string Crew::describe_log(const std::string& job_name) const {
  const fs::path log = run_->work().worker_log(job_name);
  return fs::exists(log) ? std::format("  log: {}\n{}", log.string(), read_tail(log, 8))
                         : "  it wrote no log at " + log.string();
}

}  // namespace shardtrain
