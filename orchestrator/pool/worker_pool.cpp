#include "orchestrator/pool/worker_pool.hpp"

#include <algorithm>

#include "common/host.hpp"
#include "common/text.hpp"
#include "orchestrator/run_averager.hpp"

namespace shardtrain {
namespace {

constexpr int most_unexplained_losses = 20;

}  // namespace

WorkerPool::WorkerPool(const Run& run, std::unique_ptr<Launcher> launcher, Console& console)
    : run_(&run),
      launch_(run.setup().config.launch),
      console_(&console),
      crew_(run, std::move(launcher), console) {}

std::vector<Result> WorkerPool::run(const std::vector<Task>& tasks, std::vector<Stretch> later) {
  if (tasks.empty()) return {};
  const TaskKind kind = tasks.front().kind;
  run_->store_tasks(tasks);
  queue_.reset(tasks, std::move(later));
  for (accept_arrivals(); queue_.unfinished() > 0; accept_arrivals()) {
    hand_out_tasks(kind);
    crew_.keep_size(size_, launch_.worker_lifetime == WorkerLifetime::task ? queue_.unfinished() : size_);
    take_news(crew_.gather_news());
  }
  // Results that come during the trial are an earlier orchestrator's, and may yet be wanted.
  if (kind != TaskKind::trial) {
    arrivals_.clear();
    recall_needless_workers();
  }
  return queue_.results();
}

void WorkerPool::merge(const MergeRequest& request) { run_averager(run_->work(), request); }

void WorkerPool::recall_needless_workers() {
  for (const TaskQueue::Worker& worker : crew_.workers()) {
    if (!worker.task_id.empty() && queue_.find_unfinished(worker.task_id) == nullptr)
      crew_.recall(worker.name);
  }
}

void WorkerPool::take_news(const Crew::News& news) {
  for (const Result& result : news.results) arrivals_.push_back({result});
  for (const std::string& worker : news.departures) queue_.forget(worker);
  for (const Mishap& mishap : news.mishaps) take_mishap(mishap);
}

void WorkerPool::accept_arrivals() {
  const double watched = watch_.step();
  std::erase_if(arrivals_, [&](Arrival& arrival) {
    const Result& result = arrival.result;
    if (queue_.find_unfinished(result.task_id) == nullptr) return false;
    if (result.weights.empty() || has_appeared(run_->work() / result.weights)) {
      // Its success shows that the task was not at fault.
      for (const std::string& host : queue_.failed_hosts(result.task_id)) {
        if (host != result.host) crew_.blame(host);
      }
      return queue_.complete(result);
    }
    arrival.seconds_late += watched;
    if (arrival.seconds_late <= launch_.file_grace) return false;
    const std::string cause = std::format("{} has not appeared within launch.file_grace, {}", result.weights,
                                          describe_seconds(launch_.file_grace));
    take_mishap({.task_id = result.task_id, .host = result.host, .failure = {.message = cause}});
    return true;
  });
}

void WorkerPool::hand_out_tasks(TaskKind kind) {
  if (kind != TaskKind::trial) recall_needless_workers();
  std::vector<TaskQueue::Worker> workers = crew_.workers();
  for (const Arrival& arrival : arrivals_) {
    if (arrival.seconds_late > 0)
      workers.push_back({.task_id = arrival.result.task_id});  // as good as running
  }
  for (auto& [worker, task, upcoming, is_backup] : queue_.assign(workers)) {
    if (is_backup) console_->note(task.describe() + " is slow, so an idle worker runs it too");
    if (launch_.worker_lifetime == WorkerLifetime::task) upcoming.clear();
    crew_.order(worker, task, upcoming);
  }
  show(console_->measure(kind, queue_.samples_done(workers)));
}

void WorkerPool::take_mishap(const Mishap& mishap) {
  const Task* task = queue_.find_unfinished(mishap.task_id);
  if (task == nullptr) return;
  const Failure& failure = mishap.failure;
  if (task->kind == TaskKind::trial && failure.kind == FailureKind::input)
    throw InputError("{}", failure.message);

  const bool is_blameless = mishap.is_unexplained || failure.kind == FailureKind::glitch;
  const int failures = queue_.count_failure(mishap.task_id, mishap.host, is_blameless);
  std::string message = std::format("{} failed{}: {}", task->describe(),
                                    task->joint ? "" : " on " + mishap.host, failure.message);
  if (is_blameless && failures < most_unexplained_losses) return console_->log_only(message);
  if (!is_blameless && failure.kind == FailureKind::other && failures <= launch_.retries) {
    ++retries_;
    return console_->warn(std::format("{}; retry {} of {}", message, failures, launch_.retries));
  }
  if (failures > 1) message += std::format("; gave up after {} attempts", failures);
  if (!mishap.job.empty()) message += "\n" + crew_.describe_log(mishap.job);
  throw Error(
      "{}\n  rerun it: {}{}", message,
      task->joint ? std::format("mpirun -n {} ", task->samples.stream.shards) : "",
      shell_command({sibling_program("shardtrain-worker"), "--task", run_->work() / WorkDir::task(*task)}));
}

void WorkerPool::show(const Progress& progress) {
  constexpr double seconds_between_statuses = 1;
  if (console_->wants_progress()) console_->show_progress(progress, crew_.view());
  if (since_status_ && since_status_->seconds() < seconds_between_statuses) return;
  since_status_.emplace();
  const PoolStatus status{run_->claim().number(), run_->setup().config.train.epochs,
                          progress.fraction,      progress.samples_per_second,
                          progress.seconds_left,  crew_.view()};
  write_json(run_->work().pool_status(), status, Durability::cached);
}

}  // namespace shardtrain
