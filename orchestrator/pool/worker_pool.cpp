#include "orchestrator/pool/worker_pool.hpp"

#include "lib/base/text.hpp"

namespace shardtrain {

WorkerPool::WorkerPool(PoolClient& client, const WorkDir& work, const Claim& claim,
                       const LaunchConfig& launch, JobTimer* timer)
    : client_(&client), work_(work), launch_(launch), jobs_(work, claim, launch, timer) {}

void WorkerPool::resize(int jobs) {
  if (std::exchange(size_, jobs) > jobs) jobs_.keep_size(size_, /*needed=*/0);
}

std::vector<Result> WorkerPool::run(const std::vector<Task>& tasks, std::vector<SampleRange> later) {
  if (queue_.unfinished() > 0) abandon_tasks();  // An exception has ended the last call.
  if (tasks.empty()) return {};
  const TaskKind kind = tasks.front().kind;
  queue_.reset(tasks, std::move(later));
  script_errors_.clear();
  for (accept_arrivals(); queue_.unfinished() > 0; accept_arrivals()) {
    hand_out_tasks(kind);
    jobs_.keep_size(size_, launch_.worker_lifetime == WorkerLifetime::task ? queue_.unfinished() : size_);
    client_->on_poll(kind, queue_.samples_done(jobs_.workers()));
    handle_events(jobs_.poll_events());
  }
  // Results that arrive during the trial belong to an earlier orchestrator's tasks, and may still be needed.
  if (kind != TaskKind::trial) {
    arrivals_.clear();
    recall_needless_workers();
  }
  return queue_.results();
}

void WorkerPool::abandon_tasks() {
  queue_.reset({}, {});
  arrivals_.clear();
  recall_needless_workers();
}

void WorkerPool::recall_needless_workers() {
  for (const TaskQueue::Worker& worker : jobs_.workers()) {
    if (!worker.name.empty() && !worker.task_id.empty() && queue_.find_unfinished(worker.task_id) == nullptr)
      jobs_.recall(worker.name);
  }
}

void WorkerPool::handle_events(const JobTracker::Events& events) {
  for (const JobResult& result : events.results) arrivals_.push_back({result});
  for (const std::string& worker : events.departures) queue_.forget(worker);
  for (const LostTask& lost : events.lost_tasks) client_->on_lost_task(lost);
  for (const FailedAttempt& attempt : events.failed_attempts) handle_failure(attempt);
}

bool WorkerPool::try_to_accept(Arrival& arrival, double seconds_watched) {
  const Result& result = arrival.result;
  const Task* task = queue_.find_unfinished(result.task_id);
  if (task == nullptr) return false;
  try {
    if (!result.weights.empty() && !has_appeared(work_ / result.weights)) {
      arrival.seconds_late += seconds_watched;
      if (arrival.seconds_late <= launch_.file_grace) return false;
      throw InputError("{} has not appeared within launch.file_grace, {}", result.weights,
                       describe_seconds(launch_.file_grace));
    }
    client_->accept(*task, result);
  } catch (const InputError& error) {
    handle_failure({result.task_id, arrival.job, result.host, {.message = error.what()}});
    return true;
  }
  // The success shows that the task's earlier failures were the fault of their hosts.
  for (const std::string& host : queue_.failed_hosts(result.task_id)) {
    if (host != result.host) jobs_.blame(host);
  }
  return queue_.complete(result);
}

void WorkerPool::accept_arrivals() {
  const double watched = watch_.step();
  std::erase_if(arrivals_, [&](Arrival& arrival) { return try_to_accept(arrival, watched); });
}

void WorkerPool::hand_out_tasks(TaskKind kind) {
  if (kind != TaskKind::trial) recall_needless_workers();
  std::vector<TaskQueue::Worker> workers = jobs_.workers();
  for (const Arrival& arrival : arrivals_) {
    // A task whose weights are not visible yet counts as running.
    if (arrival.seconds_late > 0) workers.push_back({.task_id = arrival.result.task_id});
  }
  for (auto& [worker, task, upcoming, is_backup] : queue_.assign(workers)) {
    if (is_backup) jobs_.log_change(task.describe() + " is slow, so an idle worker runs it too");
    if (launch_.worker_lifetime == WorkerLifetime::task) upcoming.clear();
    // A line for each task would swell the log of a large run.
    if (terminal_level == LogLevel::debug)
      log_debug(std::format("{} goes to worker {}", task.describe(), worker));
    jobs_.order(worker, task, upcoming);
  }
}

void WorkerPool::handle_failure(const FailedAttempt& attempt) {
  constexpr int most_blameless_failures = 20;
  const Task* task = queue_.find_unfinished(attempt.task_id);
  if (task == nullptr) return;
  const Failure& failure = attempt.failure;
  const bool is_blameless = attempt.is_unexplained || failure.kind == FailureKind::transient_io;
  const int failures = queue_.count_failure(attempt.task_id, attempt.host, is_blameless);
  if (is_blameless && failures < most_blameless_failures)
    return client_->on_lost_task({*task, attempt.host, failure.message});
  const bool may_pass =
      failure.kind == FailureKind::script
          ? std::exchange(script_errors_[attempt.task_id], failure.message) != failure.message
          : failure.kind == FailureKind::other;
  if (!is_blameless && may_pass && failures <= launch_.retries)
    return client_->on_retry(*task, attempt, failures);
  client_->give_up(*task, attempt, failures);
}

}  // namespace shardtrain
