#include "orchestrator/dtrain/shard_pool.hpp"

#include "lib/base/interrupt.hpp"
#include "lib/base/text.hpp"
#include "lib/launch/make_launcher.hpp"
#include "lib/protocol/messages.hpp"
#include "orchestrator/pool/pool_status.hpp"

namespace shardtrain {
namespace {

std::string describe_log(std::string_view title, const fs::path& log) {
  const std::string tail = read_tail(log, 8);
  return tail.empty() ? "" : std::format("\n  {}: {}\n{}", title, log.string(), tail);
}

}  // namespace

int most_workers(const LaunchConfig& launch, int shards) {
  constexpr int most_children = 256;  // each takes two of usually 1,024 file descriptors
  return std::min({launch.at_once.value_or(launch.is_batch() ? shards : most_children),
                   launch.max_jobs.value_or(shards), shards});
}

ShardPool::ShardPool(DtrainRun& run)
    : run_(&run),
      launch_(run.options().launch),
      reports_(run.hidden().reports()),
      launcher_(make_launcher(run.hidden(), launch_, run.claim().number(),
                              std::bind_front(&DtrainRun::warn, &run), attempt_program())) {}

void ShardPool::train(const std::vector<int>& shards) {
  waiting_.assign(shards.begin(), shards.end());
  failures_.clear();
  while (!waiting_.empty() || !attempts_.empty()) {
    start_attempts();
    post_status();
    poll_events();
    for (auto entry = attempts_.begin(); entry != attempts_.end();) {
      auto& [job, attempt] = *entry;
      if (!judge(attempt)) {
        ++entry;
        continue;
      }
      // Without its script, a job that the scheduler starts once more leaves the weights alone.
      fs::remove(attempt_script_file(run_->hidden(), job));
      reports_.remove(job);
      if (attempt.status.state != JobState::ended) leaving_.insert(job);
      entry = attempts_.erase(entry);
    }
  }
}

void ShardPool::drain() {
  post_status();
  const double patience = std::min(launch_.poll_interval, 3.0) + 1;
  for (const Stopwatch waited; !leaving_.empty() && waited.seconds() < patience;) poll_events();
}

void ShardPool::start_attempts() {
  int64_t room = most_workers(launch_, run_->corpus().shards);
  if (launch_.max_jobs) room = std::min(room, *launch_.max_jobs - std::ssize(leaving_));
  const auto wanted = static_cast<int>(std::min(room - std::ssize(attempts_), std::ssize(waiting_)));
  if (wanted <= 0) return;
  if (launch_.is_batch()) return assign(launcher_->submit(wanted));
  // A child polls until it has its script, and hundreds of them would keep this process from writing any.
  for (int started = 0; started < wanted && !was_interrupted(); ++started) assign(launcher_->submit(1));
}

void ShardPool::assign(const std::vector<std::string>& jobs) {
  for (const std::string& job : jobs) {
    const int shard = waiting_.front();
    waiting_.pop_front();
    attempts_[job] = {.shard = shard, .status = {.job = job}};
    const AlignedFiles data = shard_files(run_->options(), run_->corpus(), shard, run_->epoch());
    write_text(attempt_script_file(run_->hidden(), job),
               attempt_script(run_->options(), data, shard, run_->epoch(), job), Durability::cached);
  }
}

void ShardPool::poll_events() {
  launcher_->wait();
  throw_if_interrupted();
  if (run_->claim().seems_lost()) {
    launcher_->leave_jobs();  // the queue is the new holder's
    run_->claim().require_held();
  }

  // In this order, the report of a job that has ended is never missed.
  for (const JobStatus& status : launcher_->poll()) {
    if (const auto attempt = attempts_.find(status.job); attempt != attempts_.end()) {
      attempt->second.status = status;
    } else if (status.state == JobState::ended) {
      leaving_.erase(status.job);
    } else if (!leaving_.contains(status.job)) {
      launcher_->cancel(status.job);  // an earlier orchestrator's
    }
  }
  for (const auto& [author, content] : reports_.receive()) {
    if (author == cancel_author) throw_if_cancelled(content, run_->claim().number());
    const auto attempt = attempts_.find(author);
    if (attempt == attempts_.end()) continue;
    const AttemptReport& report = attempt->second.report.emplace(content.get<AttemptReport>());
    launcher_->expect_end(author, /*is_explained=*/report.status == 0);
  }
}

bool ShardPool::judge(Attempt& attempt) {
  if (attempt.report && attempt.report->status == 0) return judge_weights(attempt, attempt.report->bytes);
  // Only the scheduler knows whether a worker that died was preempted, or will be requeued.
  return attempt.status.state == JobState::ended && judge_end(attempt);
}

bool ShardPool::judge_weights(Attempt& attempt, int64_t bytes) {
  const fs::path weights = run_->directory().weights(attempt.shard, run_->epoch());
  std::error_code missing;
  if (bytes < 0) {
    fail(attempt, "exited with status 0, but wrote no " + weights.string());
  } else if (!has_appeared(fs::absolute(weights)) ||
             std::cmp_not_equal(fs::file_size(weights, missing), bytes)) {
    if (may_yet_appear(attempt)) return false;
    fail(attempt,
         std::format("left {} in {}, which are not there now", counted(bytes, "byte"), weights.string()));
  } else {
    try {
      run_->accept(attempt.shard);
      hosts_.credit(host_in_log(run_->hidden().worker_log(attempt.status.job)));
    } catch (const InputError& error) {
      fail(attempt, std::format("wrote weights that cannot be merged: {}", error.what()));
    }
  }
  return true;
}

bool ShardPool::judge_end(Attempt& attempt) {
  const JobStatus& status = attempt.status;
  const bool never_started =
      status.ending == Ending::unknown && !has_appeared(run_->hidden().worker_log(status.job));
  if (status.ending == Ending::never_queued) {
    queue_again(attempt);
  } else if (status.ending == Ending::taken_away || never_started) {
    run_->warn(std::format("{}: job {} {}; starting it again", label(attempt), status.id, status.detail));
    queue_again(attempt);
  } else if (status.ending == Ending::completed && !attempt.report) {
    if (may_yet_appear(attempt)) return false;
    fail(attempt, "did not run, or its job left no report");
  } else {
    const bool is_killed_at_limit =
        status.ending == Ending::out_of_memory || status.ending == Ending::out_of_time;
    fail(attempt, attempt.report && !is_killed_at_limit
                      ? ended_with_status(status, attempt.report->status).detail
                      : status.detail);
  }
  return true;
}

bool ShardPool::may_yet_appear(Attempt& attempt) const {
  if (!attempt.overdue) attempt.overdue.emplace();
  return !launch_.is_local() && attempt.overdue->seconds() < launch_.file_grace;
}

void ShardPool::fail(const Attempt& attempt, const std::string& cause) {
  const fs::path log = run_->hidden().worker_log(attempt.status.job);
  const fs::path errors = run_->directory().errors(attempt.shard, run_->epoch());
  const int failures = ++failures_[attempt.shard];
  if (failures > launch_.retries) {
    throw Error("{} failed {}; the last worker {}{}{}", label(attempt), counted(failures, "time"), cause,
                describe_log("log", log), describe_log("standard error", errors));
  }
  // The next attempt writes its standard error to the same file.
  const fs::path kept = fs::path(log).replace_extension(".err");
  std::error_code has_none;
  fs::rename(errors, kept, has_none);
  run_->warn(std::format("{}: the worker {}; retry {} of {}; log: {}", label(attempt), cause, failures,
                         launch_.retries, (has_none ? log : kept).string()));
  if (const std::string host = host_in_log(log); hosts_.blame(host)) {
    run_->warn(std::format("{} is set aside, having failed {} times where other hosts work", host,
                           HostHealth::most_failures));
    launcher_->avoid(host);
  }
  queue_again(attempt);
}

void ShardPool::queue_again(const Attempt& attempt) {
  fs::remove(run_->directory().weights(attempt.shard, run_->epoch()));
  waiting_.push_front(attempt.shard);
}

void ShardPool::post_status() {
  PoolStatus pool{.claim = run_->claim().number(),
                  .epochs = run_->options().epochs,
                  .fraction_done = run_->fraction_done()};
  for (const auto& [job, attempt] : attempts_) {
    JobView& view = pool.jobs.emplace_back(view_of(attempt.status));
    if (attempt.status.state == JobState::running) view.detail = label(attempt);
  }
  if (Json status = pool; status != posted_status_)
    write_json(run_->hidden().pool_status(), posted_status_ = std::move(status), Durability::cached);
}

std::string ShardPool::label(const Attempt& attempt) const {
  return std::format("shard {} in epoch {}/{}", attempt.shard, run_->epoch() + 1, run_->options().epochs);
}

}  // namespace shardtrain
