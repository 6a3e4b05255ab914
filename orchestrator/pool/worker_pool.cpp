#include "orchestrator/pool/worker_pool.hpp"

#include "lib/base/overlapped_io.hpp"
#include "lib/base/text.hpp"
#include "lib/launch/job_script.hpp"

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
  if (kind != TaskKind::validate && kind != TaskKind::epoch_end) expected_ = {};
  queue_.add_ahead(expected_.tasks, expected_.later);
  script_errors_.clear();
  handle_events(std::exchange(ahead_, {}));
  for (accept_arrivals(); queue_.unfinished() > 0; accept_arrivals()) {
    hand_out_tasks(kind);
    jobs_.keep_size(size_, launch_.worker_lifetime == WorkerLifetime::task ? queue_.jobs_needed() : size_);
    client_->on_poll(kind, queue_.samples_done(jobs_.workers()));
    handle_events(jobs_.poll_events());
  }
  // Results that arrive during the trial belong to an earlier orchestrator's tasks, and may still be needed.
  if (kind != TaskKind::trial) {
    arrivals_.clear();
    recall_needless_workers();
  }
  // The last worker of a script must stay behind, to end the epoch.
  if (has_backlog() && kind == TaskKind::validate && !expected_.tasks.front().context) hand_out_tasks(kind);
  return queue_.results();
}

void WorkerPool::expect(ExpectedTasks expected) {
  expected_ = std::move(expected);
  queue_.add_ahead(expected_.tasks, expected_.later);
}

void WorkerPool::dismiss_workers_ahead() {
  for (const TaskQueue::Worker& worker : jobs_.workers()) {
    if (queue_.has_gone_ahead(worker.name)) jobs_.dismiss(worker.name);
  }
}

void WorkerPool::abandon_tasks() {
  queue_.reset({}, {});
  expected_ = {};
  ahead_ = {};
  arrivals_.clear();
  recall_needless_workers();
}

void WorkerPool::recall_needless_workers() {
  const auto is_needless = [&](const std::string& task_id) {
    return queue_.find_unfinished(task_id) == nullptr;
  };
  jobs_.ignore_writes(is_needless);
  for (const TaskQueue::Worker& worker : jobs_.workers()) {
    if (!worker.name.empty() && !worker.task_id.empty() && is_needless(worker.task_id))
      jobs_.recall(worker.name);
  }
}

bool WorkerPool::put_off(const std::string& task_id) {
  return queue_.is_ahead(task_id) && queue_.complete({.task_id = task_id});
}

void WorkerPool::handle_events(const JobTracker::Events& events) {
  for (const JobResult& result : events.results) {
    if (!put_off(result.result.task_id)) {
      arrivals_.push_back({result});
      continue;
    }
    ahead_.results.push_back(result);
    if (const auto on_result = std::exchange(expected_.on_result, {})) on_result(result.result);
  }
  for (const auto& [task_id, samples_done] : events.hand_overs) {
    if (!put_off(task_id)) {
      queue_.note_hand_over(task_id, samples_done);
      continue;
    }
    ahead_.hand_overs.push_back({task_id, samples_done});
    // A script that returns one task for want of validation's results would return them all.
    for (const Task& task : expected_.tasks) put_off(task.id());
  }
  for (const std::string& worker : events.departures) queue_.forget(worker);
  for (const LostTask& lost : events.lost_tasks) client_->on_lost_task(lost);
  for (const FailedAttempt& attempt : events.failed_attempts)
    put_off(attempt.task_id) ? ahead_.failed_attempts.push_back(attempt) : handle_failure(attempt);
}

bool WorkerPool::try_to_accept(Arrival& arrival, double seconds_watched) {
  const Result& result = arrival.result;
  const Task* task = queue_.find_unfinished(result.task_id);
  if (task == nullptr) return false;
  try {
    if (!arrival.is_visible) {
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
  for_each_overlapped(arrivals_.size(), [&](std::size_t i) {
    const Result& result = arrivals_[i].result;
    arrivals_[i].is_visible = queue_.find_unfinished(result.task_id) != nullptr &&
                              (result.weights.empty() || has_appeared(work_ / result.weights));
  });
  std::erase_if(arrivals_, [&](Arrival& arrival) { return try_to_accept(arrival, watched); });
}

void WorkerPool::hand_out_tasks(TaskKind kind) {
  if (kind != TaskKind::trial) recall_needless_workers();
  std::vector<TaskQueue::Worker> workers = jobs_.workers();
  for (const Arrival& arrival : arrivals_) {
    // A task whose weights are not visible yet counts as running.
    if (arrival.seconds_late > 0) workers.push_back({.task_id = arrival.result.task_id});
  }
  std::map<std::string, Order> orders;
  for (auto& [worker, task, upcoming, is_backup, samples_done] : queue_.assign(workers)) {
    if (launch_.worker_lifetime == WorkerLifetime::epoch && task.kind == TaskKind::train &&
        kind != TaskKind::train && jobs_.dismiss_if_older(worker, task.round))
      continue;
    if (const int parts = client_->early_parts()) task.early_part = queue_.part_of(worker, parts);
    if (is_backup) jobs_.log_change(task.describe() + " is slow, so an idle worker runs it too");
    if (launch_.worker_lifetime == WorkerLifetime::task) upcoming.clear();
    // A line for each task would swell the log of a large run.
    if (terminal_level == LogLevel::debug)
      log_debug(std::format("{} goes to worker {}", task.describe(), worker));
    orders[worker] = {.task = task, .upcoming = upcoming, .samples_done = samples_done};
  }
  if (launch_.worker_lifetime != WorkerLifetime::task) {
    const bool has_more = !orders.empty() && has_backlog();
    for (auto& [worker, order] : orders) order.writes_in_background = has_more;
    plan_stops(std::move(workers), orders);
  }
  jobs_.order(std::move(orders));
}

void WorkerPool::plan_stops(std::vector<TaskQueue::Worker> workers, std::map<std::string, Order>& orders) {
  const double heartbeat = heartbeat_seconds(launch_);
  if (orders.empty() && since_plan_.seconds() < heartbeat / 4) return;
  since_plan_.restart();
  for (TaskQueue::Worker& worker : workers) {
    const auto order = orders.find(worker.name);
    if (order == orders.end()) continue;
    worker.task_id = order->second.task.value().id();
    worker.samples_done = order->second.samples_done;
    worker.report_age = 0;
  }
  // Workers read a stop with their heartbeat. Until it is nearly due, a later plan knows better.
  for (const auto& [worker, samples] : queue_.plan_stops(workers, /*horizon=*/0.25 + 1.25 * heartbeat)) {
    if (const auto order = orders.find(worker); order != orders.end()) {
      order->second.stop_at = samples;
    } else {
      jobs_.stop_at(worker, samples);
    }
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
