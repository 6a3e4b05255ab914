#include "orchestrator/pool/worker_pool.hpp"

#include <algorithm>

#include "averager/dense/merge_parts.hpp"
#include "lib/base/host.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/terminal.hpp"
#include "lib/base/text.hpp"
#include "orchestrator/pool/run_averager.hpp"
#include "orchestrator/pool/split_merge.hpp"

namespace shardtrain {
namespace {

constexpr int most_unexplained_losses = 20;

/// The workers cannot finish a merge, which the averager still may.
class SplitError : public Error {
 public:
  using Error::Error;
};

int64_t bytes_to_merge(const WorkDir& work, const MergeRequest& request) {
  std::error_code missing;  // for the averager to report
  const std::uintmax_t each = fs::file_size(work / request.inputs.front(), missing);
  return missing ? 0 : static_cast<int64_t>(each * request.inputs.size());
}

}  // namespace

WorkerPool::WorkerPool(Run& run, std::unique_ptr<Launcher> launcher, Console& console)
    : run_(&run),
      launch_(run.setup().config.launch),
      console_(&console),
      jobs_(run, std::move(launcher), console) {}

void WorkerPool::resize(int jobs) {
  if (std::exchange(size_, jobs) > jobs) jobs_.keep_size(size_, /*needed=*/0);
}

std::vector<Result> WorkerPool::run(const std::vector<Task>& tasks, std::vector<SampleRange> later) {
  if (queue_.unfinished() > 0) abandon_tasks();  // an exception has ended the last call
  if (tasks.empty()) return {};
  const TaskKind kind = tasks.front().kind;
  run_->store_tasks(tasks);
  queue_.reset(tasks, std::move(later));
  for (accept_arrivals(); queue_.unfinished() > 0; accept_arrivals()) {
    hand_out_tasks(kind);
    jobs_.keep_size(size_, launch_.worker_lifetime == WorkerLifetime::task ? queue_.unfinished() : size_);
    run_->tidy_up();
    run_->refresh_report();
    if (kind == TaskKind::merge && jobs_.workers().empty()) throw SplitError("no worker is left");
    handle_events(jobs_.poll_events());
  }
  if (kind != TaskKind::merge) samples_shown_ = queue_.samples_done({});
  // Results that come during the trial are an earlier orchestrator's, and may yet be wanted.
  if (kind != TaskKind::trial) {
    arrivals_.clear();
    recall_needless_workers();
  }
  return queue_.results();
}

MergeSummary WorkerPool::merge(const MergeRequest& request) {
  const auto waiting = std::ranges::count(jobs_.workers(), "", &TaskQueue::Worker::task_id);
  const int parts = count_merge_parts(run_->setup().config, bytes_to_merge(run_->work(), request),
                                      static_cast<int>(waiting));
  const std::optional<MergeSummary> joined = parts > 1 ? merge_in_parts(request, parts) : std::nullopt;
  return joined ? *joined
                : run_averager(run_->work(), request, launch_.worker_timeout,
                               std::bind_front(&WorkerPool::warn, this));
}

std::optional<MergeSummary> WorkerPool::merge_in_parts(const MergeRequest& request, int parts) {
  const int64_t round = run_->last_commit().round + 1;
  std::vector<fs::path> files;
  std::optional<std::string> trouble;
  std::optional<MergeSummary> summary;
  try {
    for (const Result& part : run(merge_tasks(request, round, parts), {}))
      files.push_back(run_->work() / part.weights);
  } catch (const SplitError& error) {
    abandon_tasks();
    trouble = error.what();
  }
  try {
    if (!trouble)
      summary = retry_transient_io([&] { return join_parts(request, run_->work().root(), files); });
  } catch (const std::runtime_error& error) {
    trouble = error.what();
  }
  for (const fs::path& file : files) try_remove_path(file);
  if (trouble) warn(std::format("the averager takes over the merge of round {}: {}", round, *trouble));
  return summary;
}

void WorkerPool::abandon_tasks() {
  queue_.reset({}, {});
  arrivals_.clear();
  recall_needless_workers();
}

void WorkerPool::recall_needless_workers() {
  for (const TaskQueue::Worker& worker : jobs_.workers()) {
    if (!worker.task_id.empty() && queue_.find_unfinished(worker.task_id) == nullptr)
      jobs_.recall(worker.name);
  }
}

void WorkerPool::handle_events(const JobTracker::Events& news) {
  for (const Result& result : news.results) arrivals_.push_back({result});
  for (const std::string& worker : news.departures) queue_.forget(worker);
  for (const FailedAttempt& attempt : news.failed_attempts) handle_failure(attempt);
}

void WorkerPool::accept_arrivals() {
  const double watched = watch_.step();
  std::erase_if(arrivals_, [&](Arrival& arrival) {
    const Result& result = arrival.result;
    if (queue_.find_unfinished(result.task_id) == nullptr) return false;
    if (result.weights.empty() || has_appeared(run_->work() / result.weights)) {
      // Its success shows that the task was not at fault.
      for (const std::string& host : queue_.failed_hosts(result.task_id)) {
        if (host != result.host) jobs_.blame(host);
      }
      return queue_.complete(result);
    }
    arrival.seconds_late += watched;
    if (arrival.seconds_late <= launch_.file_grace) return false;
    const std::string cause = std::format("{} has not appeared within launch.file_grace, {}", result.weights,
                                          describe_seconds(launch_.file_grace));
    handle_failure({.task_id = result.task_id, .host = result.host, .failure = {.message = cause}});
    return true;
  });
}

void WorkerPool::hand_out_tasks(TaskKind kind) {
  if (kind != TaskKind::trial) recall_needless_workers();
  std::vector<TaskQueue::Worker> workers = jobs_.workers();
  for (const Arrival& arrival : arrivals_) {
    if (arrival.seconds_late > 0)
      workers.push_back({.task_id = arrival.result.task_id});  // as good as running
  }
  for (auto& [worker, task, upcoming, is_backup] : queue_.assign(workers)) {
    if (is_backup) console_->note(task.describe() + " is slow, so an idle worker runs it too");
    if (launch_.worker_lifetime == WorkerLifetime::task) upcoming.clear();
    if (verbosity() == Verbosity::verbose)
      console_->say(std::format("{} goes to worker {}", task.describe(), worker));
    jobs_.order(worker, task, upcoming);
  }
  show(kind == TaskKind::merge ? console_->measure(TaskKind::train, samples_shown_)
                               : console_->measure(kind, queue_.samples_done(workers)));
}

void WorkerPool::handle_failure(const FailedAttempt& attempt) {
  const Task* task = queue_.find_unfinished(attempt.task_id);
  if (task == nullptr) return;
  const Failure& failure = attempt.failure;
  if (task->kind == TaskKind::trial && failure.kind == FailureKind::input)
    throw InputError("{}", failure.message);

  run_->recorder().note_lost_attempt(*task, attempt.host, failure.message);
  const bool is_blameless = attempt.is_unexplained || failure.kind == FailureKind::glitch;
  const int failures = queue_.count_failure(attempt.task_id, attempt.host, is_blameless);
  std::string message = std::format("{} failed{}: {}", task->describe(),
                                    task->joint ? "" : " on " + attempt.host, failure.message);
  if (is_blameless && failures < most_unexplained_losses) return console_->say_if_verbose(message);
  if (!is_blameless && failure.kind == FailureKind::other && failures <= launch_.retries) {
    ++retries_;
    return console_->warn(std::format("{}; retry {} of {}", message, failures, launch_.retries));
  }
  if (task->merge) throw SplitError("{}", message);
  if (failures > 1) message += std::format("; gave up after {} attempts", failures);
  if (!attempt.job.empty()) message += "\n" + jobs_.describe_log(attempt.job);
  throw Error(
      "{}\n  rerun it: {}{}", message,
      task->joint ? std::format("mpirun -n {} ", task->samples.stream.shards) : "",
      shell_command({sibling_program("shardtrain-worker"), "--task", run_->work() / WorkDir::task(*task)}));
}

void WorkerPool::show(const Progress& progress) {
  constexpr double seconds_between_statuses = 1;
  if (console_->wants_progress()) console_->show_progress(progress, jobs_.view());
  if (since_status_ && since_status_->seconds() < seconds_between_statuses) return;
  since_status_.emplace();
  const PoolStatus status{run_->claim().number(), run_->setup().config.train.epochs,
                          progress.fraction,      progress.samples_per_second,
                          progress.seconds_left,  jobs_.view()};
  write_json(run_->work().pool_status(), status, Durability::cached);
}

}  // namespace shardtrain
