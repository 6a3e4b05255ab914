#include "orchestrator/worker_pool.hpp"

#include <algorithm>
#include <cmath>

#include "common/host.hpp"
#include "common/interrupt.hpp"
#include "common/text.hpp"

namespace shardtrain {
namespace {

constexpr int most_false_starts = 5;

}  // namespace

WorkerPool::WorkerPool(const Run& run, std::unique_ptr<Launcher> launcher, Console& console)
    : run_(&run),
      launch_(run.setup().config.launch),
      console_(&console),
      launcher_(std::move(launcher)),
      reports_(run.work().reports()),
      stored_results_(run.stored_results()) {
  run.work().clear_pool();
}

std::vector<Result> WorkerPool::run(const std::vector<Task>& tasks, std::vector<Stretch> later) {
  run_->store_tasks(tasks);
  queue_.reset(tasks, std::move(later));
  std::erase_if(stored_results_, [&](const Result& result) {
    const Task* task = queue_.find_unfinished(result.task_id);
    return task != nullptr && task->kind == TaskKind::train && queue_.complete(result);
  });
  while (queue_.unfinished() > 0) {
    hand_out_tasks();
    top_up_jobs();
    console_->show_progress(tasks.front().kind, samples_done());
    launcher_->wait(Seconds(0.2));
    take_news();
  }
  return queue_.results();
}

void WorkerPool::take_news() {
  throw_if_interrupted();
  // In this order, a worker's last report is read before its end is.
  const std::vector<JobEnd> ends = launcher_->poll();
  for (const auto& [worker, content] : reports_.news()) take_report(worker, content);
  for (const JobEnd& end : ends) take_end(end);
}

void WorkerPool::take_report(const std::string& worker_name, const Report& report) {
  const auto job = jobs_.find(report.job);
  if (job == jobs_.end()) return;
  std::optional<Worker>& known = job->second.worker;
  if (!known) {
    known.emplace(worker_name, report.host, Noticeboard(run_->work().orders(worker_name)));
    false_starts_ = 0;
  }
  Worker& worker = *known;
  if (worker.task_id.empty() || report.order != worker.last_order) return;
  worker.samples_done = report.samples_done;
  if (report.result) {
    queue_.complete(*report.result);
  } else if (report.failure) {
    fail_task(report.job, *report.failure);
  } else {
    return;
  }
  worker.task_id.clear();
  // After a failure its device may be in any state, so the next attempt gets a new process.
  if (report.failure || launch_.worker_lifetime == WorkerLifetime::task) dismiss(report.job);
}

void WorkerPool::take_end(const JobEnd& end) {
  const Job& job = jobs_.at(end.job);
  if (job.worker) {
    if (!job.worker->task_id.empty()) fail_task(end.job, {.message = "its worker " + end.cause});
    queue_.forget(job.worker->name);
    reports_.remove(job.worker->name);
    run_->work().remove_orders(job.worker->name);
  } else if (!job.is_dismissed) {
    since_false_start_.restart();
    if (++false_starts_ == most_false_starts) {
      throw Error("{} workers in a row ended before their first task; the last {}\n{}", false_starts_,
                  end.cause, describe_log(end.job));
    }
    console_->warn(std::format("the worker of job {} {} before its first task", end.job, end.cause));
  }
  jobs_.erase(end.job);
}

void WorkerPool::hand_out_tasks() {
  std::map<std::string, std::string> job_of;
  std::vector<std::string> idle;
  for (const auto& [name, job] : jobs_) {
    if (job.worker && job.worker->task_id.empty() && !job.is_dismissed)
      job_of[idle.emplace_back(job.worker->name)] = name;
  }
  for (auto& [worker, task, upcoming] : queue_.assign(idle)) {
    if (launch_.worker_lifetime == WorkerLifetime::task) upcoming.clear();
    send(job_of.at(worker), {.task = task, .upcoming = upcoming});
  }
}

void WorkerPool::top_up_jobs() {
  if (false_starts_ > 0 && since_false_start_.seconds() < std::ldexp(0.1, false_starts_)) return;
  int missing = size_ - static_cast<int>(jobs_.size());
  if (launch_.worker_lifetime == WorkerLifetime::task) {
    const auto staying =
        std::ranges::count_if(jobs_, [](const auto& entry) { return !entry.second.is_dismissed; });
    missing = std::min(missing, queue_.unfinished() - static_cast<int>(staying));
  }
  if (missing <= 0) return;
  for (const std::string& name : launcher_->submit(missing)) jobs_[name];
}

void WorkerPool::send(const std::string& job_name, Order order) {
  Worker& worker = jobs_.at(job_name).worker.value();
  order.number = ++worker.last_order;
  worker.task_id = order.task ? order.task->id() : "";
  worker.samples_done = 0;
  worker.orders.post("order", order.number, order);
  launcher_->nudge(job_name);
}

void WorkerPool::dismiss(const std::string& job_name) {
  Job& job = jobs_.at(job_name);
  if (std::exchange(job.is_dismissed, true)) return;
  if (job.worker) {
    queue_.forget(job.worker->name);
    send(job_name, {});
  } else {
    launcher_->cancel({job_name});
  }
}

void WorkerPool::dismiss_all() {
  for (const auto& [name, job] : jobs_) dismiss(name);
}

void WorkerPool::close() {
  dismiss_all();
  for (const Stopwatch waited; !jobs_.empty() && waited.seconds() < 5;) {
    launcher_->wait(Seconds(0.2));
    take_news();
  }
  launcher_.reset();
  run_->work().clear_pool();
}

void WorkerPool::fail_task(const std::string& job_name, const Failure& failure) {
  const Worker& worker = jobs_.at(job_name).worker.value();
  const Task* task = queue_.find_unfinished(worker.task_id);
  if (task == nullptr) return;
  if (task->kind == TaskKind::trial && failure.kind == FailureKind::input)
    throw InputError("{}", failure.message);

  const int failures = queue_.fail(worker.task_id);
  const std::string summary =
      std::format("{} failed on {}: {}", task->describe(), worker.host, failure.message);
  if (failure.kind == FailureKind::other && failures <= launch_.retries) {
    ++retries_;
    return console_->warn(std::format("{}; retry {} of {}", summary, failures, launch_.retries));
  }
  const std::string rerun =
      shell_command({sibling_program("shardtrain-worker"), "--task", run_->work() / WorkDir::task(*task)});
  const std::string hint = failure.kind == FailureKind::divergence
                               ? "; try a lower learning rate or train.clip_grad_norm"
                           : failures > 1 ? std::format("; gave up after {} attempts", failures)
                                          : "";
  throw Error("{}{}\n{}\n  rerun it: {}", summary, hint, describe_log(job_name), rerun);
}

std::string WorkerPool::describe_log(const std::string& job_name) const {
  const fs::path log = run_->work().worker_log(job_name);
  return std::format("  log: {}\n{}", log.string(), read_tail(log, 8));
}

int64_t WorkerPool::samples_done() const {
  int64_t samples = queue_.finished_samples();
  for (const auto& [name, job] : jobs_) {
    if (job.worker && !job.worker->task_id.empty()) samples += job.worker->samples_done;
  }
  return samples;
}

}  // namespace shardtrain
