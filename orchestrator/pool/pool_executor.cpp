#include "orchestrator/pool/pool_executor.hpp"

#include <numeric>

#include "averager/dense/merge_parts.hpp"
#include "lib/base/host.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "orchestrator/pool/split_merge.hpp"

namespace shardtrain {
namespace {

/// The workers cannot finish a split merge, so the averager must take over.
class SplitError : public Error {
 public:
  using Error::Error;
};

/// Results are about equally large, but a shard that has changed nothing writes almost nothing.
int64_t bytes_to_merge(const WorkDir& work, const MergeRequest& request) {
  std::uintmax_t each = 0;
  for (const std::string& input : std::set{request.inputs.front(), request.inputs.back()}) {
    std::error_code missing;  // The averager reports a missing file.
    if (const std::uintmax_t size = fs::file_size(work / input, missing); !missing)
      each = std::max(each, size);
  }
  return static_cast<int64_t>(each * request.inputs.size());
}

std::string describe_failure(const Task& task, const std::string& host, const std::string& cause) {
  return std::format("{} failed{}: {}", task.describe(), task.joint ? "" : " on " + host, cause);
}

}  // namespace

PoolExecutor::PoolExecutor(Run& run, const LaunchConfig& launch, HistoryRecorder& recorder, Console& console)
    : run_(&run),
      recorder_(&recorder),
      console_(&console),
      pool_(*this, run.work(), run.claim(), launch, &recorder.job_timer()) {}

std::vector<Result> PoolExecutor::run(const std::vector<Task>& tasks, std::vector<SampleRange> later) {
  early_.reset();
  unmerged_.clear();
  next_shard_ = 0;
  run_->store_tasks(tasks);
  return pool_.run(tasks, std::move(later));
}

void PoolExecutor::expect_tasks(const ExpectedTasks& expected) {
  run_->store_tasks(expected.tasks);
  pool_.expect(expected);
}

void PoolExecutor::accept(const Task& task, const Result& result) {
  if (expected_merge_ && task.kind == TaskKind::train && !result.has_fault())
    unmerged_[result.shard] = result;
}

int PoolExecutor::count_workers() const {
  return static_cast<int>(
      std::ranges::count_if(pool_.jobs().workers(), [](const auto& worker) { return !worker.name.empty(); }));
}

/// The workers must know their parts before any result shows its size, so the last merge stands in.
void PoolExecutor::expect_merge(const MergeRequest& request) {
  expected_merge_ = request;
  const int workers = count_workers();
  const Config& config = run_->setup().config;
  const int parts = count_merge_parts(config, last_merge_bytes_, workers);
  const bool have_more_tasks =
      workers < request.shards && config.launch.worker_lifetime != WorkerLifetime::task;
  early_parts_ = parts > 1 && have_more_tasks ? parts : 0;
}

void PoolExecutor::merge_early() {
  if (!expected_merge_ || !unmerged_.contains(next_shard_)) return;
  if (early_parts_ > 0) return announce_results();
  if (!early_) {
    MergeRequest whole = *expected_merge_;
    whole.inputs.assign(whole.shards, unmerged_.at(next_shard_).weights);
    const Config& config = run_->setup().config;
    const int workers = count_workers();
    if (workers >= whole.shards ||
        count_merge_parts(config, bytes_to_merge(run_->work(), whole), workers) > 1)
      return expected_merge_.reset();
    early_ = std::make_unique<EarlyAverager>(run_->work(), whole, config.launch.worker_timeout);
  }
  while (const auto next = unmerged_.extract(next_shard_)) {
    early_->add(next.mapped().weights, next.mapped().tally.samples);
    ++next_shard_;
  }
}

void PoolExecutor::announce_results() {
  if (!since_announced_.lap(/*interval=*/0.5)) return;
  MergeRequest& request = expected_merge_.value();
  for (; const auto next = unmerged_.extract(next_shard_); ++next_shard_) {
    request.inputs.push_back(next.mapped().weights);
    request.samples.push_back(next.mapped().tally.samples);
  }
  run_->store_tasks({merge_tasks(request, run_->last_commit().round + 1, early_parts_).front()});
}

MergeSummary PoolExecutor::merge(const MergeRequest& request) {
  const Config& config = run_->setup().config;
  expected_merge_.reset();
  const auto waiting = std::ranges::count(pool_.jobs().workers(), "", &TaskQueue::Worker::task_id);
  last_merge_bytes_ = bytes_to_merge(run_->work(), request);
  int parts = count_merge_parts(config, last_merge_bytes_, static_cast<int>(waiting));
  // Other cuts would waste the early sums, which pays only if many workers have joined.
  if (const int early = std::exchange(early_parts_, 0); parts > 1 && parts < 2 * early) parts = early;
  const std::optional<MergeSummary> joined = parts > 1 ? merge_in_parts(request, parts) : std::nullopt;
  return joined ? *joined
                : run_averager(run_->work(), request, config.launch.worker_timeout, std::move(early_));
}

std::optional<MergeSummary> PoolExecutor::merge_in_parts(const MergeRequest& request, int parts) {
  const int64_t round = run_->last_commit().round + 1;
  samples_merged_ = std::reduce(request.samples.begin(), request.samples.end());
  std::vector<fs::path> files;
  std::optional<std::string> trouble;
  std::optional<MergeSummary> summary;
  try {
    for (const Result& part : run(merge_tasks(request, round, parts), {}))
      files.push_back(run_->work() / part.weights);
  } catch (const SplitError& error) {
    pool_.abandon_tasks();
    trouble = error.what();
  }
  try {
    if (!trouble)
      summary = retry_transient_io([&] { return join_parts(request, run_->work().root(), files); });
  } catch (const std::runtime_error& error) {
    trouble = error.what();
  }
  for (const fs::path& file : files) try_remove_path(file);
  if (trouble) log_warning(std::format("the averager takes over the merge of round {}: {}", round, *trouble));
  return summary;
}

void PoolExecutor::on_poll(TaskKind kind, int64_t samples_done) {
  merge_early();
  const bool merges = kind == TaskKind::merge;
  show(merges ? console_->measure(TaskKind::train, samples_merged_) : console_->measure(kind, samples_done));
  run_->finish_commit();
  recorder_->refresh();
  if (merges && pool_.jobs().workers().empty()) throw SplitError("no worker is left");
}

void PoolExecutor::show(const Progress& progress) {
  constexpr double seconds_between_statuses = 1;
  if (console_->wants_progress()) console_->show_progress(progress, pool_.jobs().view());
  if (since_status_ && since_status_->seconds() < seconds_between_statuses) return;
  since_status_.emplace();
  const PoolStatus status{run_->claim().number(), run_->setup().config.train.epochs,
                          progress.fraction,      progress.samples_per_second,
                          progress.seconds_left,  pool_.jobs().view()};
  write_json(run_->work().pool_status(), status, Durability::cached);
}

void PoolExecutor::on_lost_task(const LostTask& lost) {
  recorder_->note_lost_attempt(lost.task, lost.host, lost.cause);
  log_debug(describe_failure(lost.task, lost.host, lost.cause));
}

void PoolExecutor::on_retry(const Task& task, const FailedAttempt& attempt, int failures) {
  recorder_->note_lost_attempt(task, attempt.host, attempt.failure.message);
  ++retries_;
  // The traceback is shown if the error repeats, and every shard may be about to report the same.
  if (attempt.failure.kind == FailureKind::script)
    return log_debug(describe_failure(task, attempt.host, attempt.failure.message));
  log_warning(std::format("{}; retry {} of {}", describe_failure(task, attempt.host, attempt.failure.message),
                          failures, run_->setup().config.launch.retries));
}

void PoolExecutor::give_up(const Task& task, const FailedAttempt& attempt, int failures) {
  const Failure& failure = attempt.failure;
  if (task.kind == TaskKind::trial && failure.kind == FailureKind::input) failure.raise();
  recorder_->note_lost_attempt(task, attempt.host, failure.message);
  std::string message = describe_failure(task, attempt.host, failure.message);
  if (task.merge) throw SplitError("{}", message);
  if (failures > 1) message += std::format("; gave up after {} attempts", failures);
  throw Error(
      "{}\n{}\n  rerun it: {}{}", message,
      failure.kind == FailureKind::script ? "  log: " + pool_.jobs().log_of(attempt.job).string()
                                          : pool_.jobs().describe_log(attempt.job),
      task.joint ? std::format("mpirun -n {} ", task.samples.stream.shards) : "",
      shell_command({sibling_program("shardtrain-worker"), "--task", run_->work() / WorkDir::task(task)}));
}

}  // namespace shardtrain
