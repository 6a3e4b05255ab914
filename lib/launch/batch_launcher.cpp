#include "lib/launch/batch_launcher.hpp"

#include <algorithm>
#include <set>
#include <thread>

#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

bool is_worker(const QueueEntry& entry) { return entry.index > 0; }

}  // namespace

void BatchLauncher::BackOff::lengthen() {
  pause_ = std::clamp(1.5 * pause_, shortest_, 12 * shortest_);
  since_.restart();
}

BatchLauncher::BatchLauncher(RunQueue queue, int64_t claim)
    : queue_(std::move(queue)),
      claim_(claim),
      query_pause_(queue_.scheduler().launch().poll_interval),
      submit_pause_(queue_.scheduler().launch().poll_interval),
      room_in_queue_(largest_array_) {
  constexpr int most_failures = 8;
  for (int failures = 0; !has_seen_queue_;) {
    if (!query_pause_.is_over()) {
      sleep_interruptibly(Seconds(0.01));
      continue;
    }
    const CommandOutcome outcome =
        RunningCommand(queue_.query(), queue_.timeout()).finish(throw_if_interrupted);
    handle_query(outcome);
    if (!has_seen_queue_ && ++failures == most_failures) {
      throw Error("{} failed {} times, so nothing was submitted: {}", queue_.query().words.front(), failures,
                  outcome.words());
    }
  }
  // A directory that was made anew has no record of the jobs that it adopts, and a later cancel needs one.
  if (!jobs_.empty()) queue_.store(queue_.prepare_workers(queue_.name_array(claim_, 0), 1));
}

BatchLauncher::~BatchLauncher() {
  try {
    if (!leaves_jobs_) cancel_remaining_jobs();
  } catch (const std::exception& error) {
    log_warning(
        std::format("jobs may be left in the queue, as {}; `orchestrate cancel` tries again", error.what()));
  }
}

void BatchLauncher::cancel_remaining_jobs() {
  // A running submission must finish first, so that its jobs appear in the queue.
  if (command_ && is_submitting_ && !queue_.scheduler().says_queue_is_full(command_->errors_so_far())) {
    command_->finish();
  }
  command_.reset();
  for (const auto& [name, job] : jobs_) {
    if (!job.was_listed && !job.is_forgotten && !job.status.id.empty())
      unlisted_ids_.push_back(job.status.id);
  }
  if (!unlisted_ids_.empty()) (void)queue_.run(queue_.scheduler().cancel(unlisted_ids_));
  queue_.cancel_all(is_worker);
}

std::vector<std::string> BatchLauncher::submit(int count) {
  if (next_array_ || is_submitting_ || !submit_pause_.is_over()) return {};
  Array array{queue_.name_array(claim_, ++arrays_)};
  for (int index = 1; index <= std::min({count, largest_array_, room_in_queue_}); ++index) {
    const std::string& name = array.jobs.emplace_back(std::format("{}_{}", array.name, index));
    jobs_[name] = {.status = {.job = name}, .is_submitting = true};
  }
  return next_array_.emplace(std::move(array)).jobs;
}

std::vector<JobStatus> BatchLauncher::poll() {
  if (command_) {
    // sbatch and bsub answer a full queue by retrying for minutes.
    if (is_submitting_ && queue_.scheduler().says_queue_is_full(command_->errors_so_far()))
      command_->give_up();
    if (const std::optional<CommandOutcome> outcome = command_->poll()) {
      command_.reset();
      std::exchange(then_, nullptr)(*outcome);
    }
  }
  if (!command_) start_next_command();
  return std::exchange(changes_, {});
}

void BatchLauncher::cancel(const std::string& job) {
  const auto found = jobs_.find(job);
  if (found == jobs_.end()) return;
  found->second.is_unwanted = has_jobs_to_cancel_ = true;
  expect_end(job, /*is_explained=*/true);
}

void BatchLauncher::expect_end(const std::string& job, bool is_explained) {
  if (const auto found = jobs_.find(job); found != jobs_.end()) found->second.is_explained = is_explained;
  query_pause_.shorten();
}

void BatchLauncher::wait() {
  std::this_thread::sleep_for(
      polling_pause(since_wake_, command_ || next_array_ ? Seconds(0.02) : longest_wait));
}

void BatchLauncher::start_next_command() {
  const Scheduler& scheduler = queue_.scheduler();
  if (std::exchange(has_jobs_to_cancel_, false)) {
    Words ids = std::exchange(unlisted_ids_, {});
    for (const auto& [name, job] : jobs_) {
      if (job.is_unwanted && !job.missing && !job.status.id.empty()) ids.push_back(job.status.id);
    }
    if (!ids.empty()) return start(scheduler.cancel(ids), [](const CommandOutcome&) {});
  }
  if (query_pause_.is_over() && to_explain_.empty())
    return start(queue_.query(), std::bind_front(&BatchLauncher::handle_query, this));
  if (next_array_) {
    const Array array = *next_array_;
    next_array_.reset();
    const PreparedJob job =
        queue_.prepare_workers(array.name, static_cast<int>(array.jobs.size()), avoided_hosts_);
    queue_.store(job);
    start(job.command, std::bind_front(&BatchLauncher::handle_submission, this, array));
    is_submitting_ = true;
  } else if (!to_explain_.empty()) {
    const std::string name = std::move(to_explain_.back());
    to_explain_.pop_back();
    const Job& job = jobs_.at(name);
    const auto then = std::bind_front(&BatchLauncher::handle_explanation, this, name);
    try {
      const std::optional<Command> explain = scheduler.explain(job.status.id, job.is_parked);
      explain ? start(*explain, then) : then(CommandOutcome{});
    } catch (const InputError&) {  // Not every site installs the command.
      then(CommandOutcome{});
    }
  }
}

void BatchLauncher::start(const Command& command, std::function<void(const CommandOutcome&)> then) {
  command_.emplace(command, queue_.timeout());
  then_ = std::move(then);
}

void BatchLauncher::handle_submission(const Array& array, const CommandOutcome& outcome) {
  using Reply = Submission::Reply;
  is_submitting_ = false;
  const auto size = static_cast<int>(array.jobs.size());
  const auto [reply, id] = queue_.scheduler().read_submission(outcome);
  const std::string& program = queue_.scheduler().dialect().submit.front();
  const bool is_refused = reply == Reply::refused || (reply == Reply::array_too_large && size == 1);
  // Sites drain their queues, and that need not stop the jobs that run.
  if (is_refused && !has_queued_jobs()) {
    if (has_had_jobs_) throw Error("{} refused a job: {}", program, outcome.words());
    throw InputError("{} refused the workers' job: {}", program, outcome.words());
  }

  if (reply == Reply::accepted) {
    has_had_jobs_ = true;
    room_in_queue_ = std::min(2 * room_in_queue_, largest_array_);
    submit_pause_.clear();
  } else if (is_refused) {
    submit_pause_.lengthen();
    warn_once("refused", std::format("{} refused a job; going on with those there are. It said: {}", program,
                                     outcome.words()));
  } else if (reply == Reply::array_too_large) {
    largest_array_ = size / 2;
  } else if (reply == Reply::queue_full) {
    room_in_queue_ = std::max(1, size / 2);
    if (size == 1) submit_pause_.lengthen();
    if (size == 1 && !has_queued_jobs()) {
      warn_once(
          "no room",
          std::format(
              "the queue has no room for even one worker, so training waits; under `orchestrate submit`, "
              "launch.orchestrator.max_jobs: 1 frees a place. {} said: {}",
              program, outcome.words()));
    } else {
      warn_once("full", std::format("the queue takes no more jobs for now; trying fewer. {} said: {}",
                                    program, outcome.words()));
    }
  } else {
    submit_pause_.lengthen();
    warn_once("unsure",
              std::format("{} may or may not have worked ({}); watching the queue before trying again",
                          program, outcome.words()));
  }
  for (int index = 1; index <= size; ++index) {
    Job& job = jobs_.at(array.jobs[index - 1]);
    job.is_submitting = false;
    if (reply == Reply::accepted) {
      update(job, {job.status.job, queue_.scheduler().element_id(id, index)});
    } else if (reply != Reply::unsure) {
      update(job, ended(job.status, Ending::never_queued));
      jobs_.erase(array.jobs[index - 1]);
    }
  }
  query_pause_.shorten();
}

bool BatchLauncher::has_queued_jobs() const {
  return std::ranges::any_of(
      jobs_, [](const auto& entry) { return !entry.second.is_forgotten && !entry.second.status.id.empty(); });
}

void BatchLauncher::handle_query(const CommandOutcome& outcome) {
  query_pause_.lengthen();
  const std::optional<std::vector<QueueEntry>> entries = queue_.read_query(outcome);
  if (!entries) {
    return warn_once("query", std::format("{} failed ({}); taking the jobs to be as they were",
                                          queue_.query().words.front(), outcome.words()));
  }
  has_seen_queue_ = true;
  if (last_warning_ == "query") last_warning_.clear();

  std::set<std::string> listed;
  for (const QueueEntry& entry : *entries) {
    if (!is_worker(entry)) continue;
    note_entry(entry);
    if (entry.is_in_queue()) listed.insert(entry.status.job);
  }
  for (auto& [name, job] : jobs_) {
    if (!listed.contains(name) && !job.is_submitting && !job.is_forgotten) note_absence(job);
  }
  std::erase_if(
      jobs_, [&](const auto& entry) { return entry.second.is_forgotten && !listed.contains(entry.first); });
}

void BatchLauncher::note_entry(const QueueEntry& entry) {
  const std::string& name = entry.status.job;
  if (!jobs_.contains(name)) {
    if (!entry.is_in_queue()) return;
    const bool fits = queue_.is_up_to_date(entry);
    jobs_[name] = {.is_unwanted = !fits, .is_forgotten = !fits};
    has_had_jobs_ = true;
  }
  Job& job = jobs_.at(name);
  if (!std::exchange(job.was_listed, true)) unlisted_arrays_.clear();
  job.missing.reset();
  job.awaits_explanation.reset();
  if (job.is_forgotten) {
    job.status = entry.status;
  } else if (entry.is_parked) {
    job.status.id = entry.status.id;
    job.is_parked = true;
    job.awaits_explanation = entry.status;
    to_explain_.push_back(name);
  } else {
    update(job, entry.status);
  }
  if (job.is_unwanted && entry.is_in_queue()) has_jobs_to_cancel_ = true;
}

void BatchLauncher::note_absence(Job& job) {
  if (!job.missing) job.missing.emplace();
  const bool is_overdue = job.missing->seconds() >= queue_.scheduler().launch().file_grace;
  if (job.is_explained) return update(job, ended(job.status, Ending::completed, "has left"));
  if (job.status.id.empty()) {
    if (is_overdue) update(job, ended(job.status, Ending::never_queued));
    return query_pause_.shorten();
  }
  // A new job may be listed late, and a finished job's accounting record may be written late.
  const JobStatus vanished = ended(job.status, Ending::unknown, "has left the queue");
  const bool may_have_run = job.status.state != JobState::pending || !job.was_listed;
  constexpr double accounting_delay = 20;  // Grid Engine flushes every 15 s. The job's task waits meanwhile.
  const bool has_accounting = queue_.scheduler().explain(job.status.id, /*is_in_queue=*/false).has_value();
  if (!is_overdue && has_accounting && (!job.was_listed || job.missing->seconds() < accounting_delay)) {
    if (!may_have_run) job.awaits_explanation = vanished;  // A job cancelled early leaves no record.
    to_explain_.push_back(job.status.job);
  } else if (is_overdue || job.was_listed) {
    if (!job.was_listed && !has_accounting) note_unlisted(job);
    update(job, vanished);
  }
}

void BatchLauncher::note_unlisted(const Job& job) {
  constexpr std::size_t most_arrays = 3;
  unlisted_ids_.push_back(job.status.id);
  has_jobs_to_cancel_ = true;
  unlisted_arrays_.insert(job.status.job.substr(0, job.status.job.rfind('_')));
  if (unlisted_arrays_.size() < most_arrays) return;
  throw Error(
      "{} submissions were accepted, the last as job {}, but `{}` lists none of them; do "
      "launch.scheduler_args rename them, or send them to another cluster?",
      most_arrays, job.status.id, shell_command(queue_.query().words));
}

void BatchLauncher::handle_explanation(const std::string& name, const CommandOutcome& outcome) {
  Job& job = jobs_.at(name);
  const std::optional<JobStatus> known = std::exchange(job.awaits_explanation, std::nullopt);
  const std::optional<JobStatus> explained =
      queue_.scheduler().read_explanation(known.value_or(job.status), outcome);
  if (explained || known) update(job, explained ? *explained : *known);
  if (job.is_parked) job.is_unwanted = has_jobs_to_cancel_ = true;
}

void BatchLauncher::update(Job& job, const JobStatus& status) {
  if (status == job.status) return;
  if (status.state != job.status.state) query_pause_.shorten();
  job.status = status;
  job.is_forgotten = status.state == JobState::ended;
  changes_.push_back(status);
}

void BatchLauncher::warn_once(const std::string& topic, const std::string& message) {
  if (std::exchange(last_warning_, topic) != topic) log_warning(message);
}

}  // namespace shardtrain
