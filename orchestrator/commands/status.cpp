#include <algorithm>
#include <boost/program_options/value_semantic.hpp>
#include <cmath>
#include <iostream>

#include "lib/base/log.hpp"
#include "lib/base/text.hpp"
#include "lib/launch/run_queue.hpp"
#include "lib/report/descriptions.hpp"
#include "lib/run/claim.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"
#include "orchestrator/pool/pool_status.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view status_usage =
    R"(Shows how far a run is, and what its jobs do. With several runs, compares them.

Examples:
  orchestrate status -w work --json
  orchestrate status -w work/small -w work/large
)";

struct RunStatus {
  std::string state;  ///< The state is running, queued, silent, stopped or finished.
  std::optional<std::string> orchestrator;
  int epoch = 1;  ///< This is the current epoch, or the last epoch of a finished run.
  std::optional<int> epochs;
  int64_t round = 0;  ///< This is the last committed round.
  std::optional<double> fraction_done;
  std::optional<double> samples_per_second;
  std::optional<double> seconds_left;
  std::optional<std::string> last_merge;
  std::optional<std::string> failure;  ///< The text says why a stopped run has stopped.
  std::string log;
  std::vector<JobView> jobs;
};
SHARDTRAIN_RECORD(RunStatus, state, orchestrator, epoch, epochs, round, fraction_done, samples_per_second,
                  seconds_left, last_merge, failure, log, jobs)

/// Returns whether the run is finished.
bool add_dtrain_record(const DtrainRecord& record, RunStatus& status) {
  status.round = record.epochs_merged;
  status.epoch = record.epochs_merged + 1;
  status.epochs = record.epochs;
  return record.epochs_merged >= record.epochs;
}

/// Fills in the status from the last commit, and returns whether the run is finished.
bool add_commit(const WorkDir& work, RunStatus& status) {
  if (const fs::path record = DtrainDir::record_in(work); path_exists(record))
    return add_dtrain_record(read_sealed(record), status);
  const std::optional<Commit> commit = last_readable_commit(work);
  if (!commit) return false;
  const Setup setup = read_setup(work, commit->setup);
  status.round = commit->round;
  status.epoch = commit->position.epoch + 1;
  status.epochs = setup.config.train.epochs;
  if (commit->round > 0)
    status.last_merge =
        commit->ends_epoch() ? describe_epoch(setup, *commit) : describe_merge(setup, *commit);
  return commit->finishes(setup.config.train);
}

void add_pool(const WorkDir& work, const ClaimHolder& holder, RunStatus& status) {
  status.orchestrator = std::format("process {} on {}", holder.pid, holder.host);
  PoolStatus pool;
  try {
    pool = read_json(work.pool_status());
  } catch (const std::system_error&) {
    return;  // The holder is starting or ending, or is a worker that trains alone.
  }
  if (pool.claim != holder.claim) return;
  status.epochs = pool.epochs;
  status.fraction_done = pool.fraction_done;
  status.samples_per_second = pool.samples_per_second;
  status.seconds_left = pool.seconds_left;
  status.jobs = pool.jobs;
}

/// Adds the queue's jobs that no orchestrator watches, and updates the pending jobs from the queue.
void add_queue(const RunQueue& queue, RunStatus& status) {
  std::map<std::string, std::string> reasons;  // The key is the command, which a whole array shares.
  for (QueueEntry entry : queue.live_entries()) {
    const auto explain = queue.scheduler().explain(entry.status.id, /*is_in_queue=*/true);
    if (explain && entry.status.state == JobState::pending && entry.status.detail.empty()) {
      const auto [reason, is_new] = reasons.try_emplace(shell_command(explain->words));
      if (is_new)
        reason->second = queue.scheduler()
                             .read_explanation(entry.status, queue.run(*explain))
                             .value_or(entry.status)
                             .detail;
      entry.status.detail = reason->second;
    }
    const auto known = std::ranges::find(status.jobs, entry.status.job, &JobView::name);
    if (known == status.jobs.end() || entry.index == 0) {
      status.jobs.push_back(view_of(entry.status));
    } else if (known->state == "pending") {
      *known = view_of(entry.status);
    }
  }
}

RunStatus read_status(const WorkDir& work) {
  RunStatus status;
  const std::optional<ClaimHolder> holder = live_holder(work, Seconds(6));
  const bool was_finished = add_commit(work, status);
  const std::optional<int> committed_epochs = status.epochs;
  if (holder) add_pool(work, *holder, status);
  const std::optional<ClaimHolder> silent = holder ? std::nullopt : possible_holder(work);
  if (silent)
    status.orchestrator =
        std::format("process {} on {}, which has died or stalled", silent->pid, silent->host);
  if (!holder) status.failure = last_failure(work);
  status.log = path_exists(work.orchestrator_log()) ? work.orchestrator_log() : work.run_log();
  try {
    if (const auto queue = RunQueue::recorded_in(work)) add_queue(*queue, status);
  } catch (const Error& error) {
    log_warning(std::format("the queue is not shown: {}", error.what()));
  }
  const bool is_queued = std::ranges::count(status.jobs, RunQueue::orchestrator_job, &JobView::name) > 0;
  const bool is_done = was_finished && status.epochs == committed_epochs && !status.failure;
  status.state = holder      ? "running"
                 : is_queued ? "queued"
                 : is_done   ? "finished"
                 : silent    ? "silent"
                             : "stopped";
  status.epoch -= is_done ? 1 : 0;
  return status;
}

void print(const RunStatus& status) {
  std::string line = std::format("{}: epoch {}", status.state, status.epoch);
  if (status.epochs) line += std::format("/{}", *status.epochs);
  line += std::format(", round {} committed", status.round);
  if (status.fraction_done) line += std::format(", {:.0f}% done", std::floor(100 * *status.fraction_done));
  if (status.seconds_left) line += std::format(", {} left", describe_seconds(*status.seconds_left));
  std::cout << line << "\n";
  if (status.orchestrator) std::cout << "orchestrator: " << *status.orchestrator << "\n";
  if (status.last_merge) std::cout << "last: " << *status.last_merge << "\n";
  if (status.failure) std::cout << "cause: " << *status.failure << "\n";
  if (status.state == "stopped") std::cout << "log: " << status.log << "\n";
  if (status.jobs.empty()) return;

  std::size_t id_width = 3;
  std::size_t host_width = 4;
  for (const JobView& job : status.jobs) {
    id_width = std::max(id_width, job.id.size());
    host_width = std::max(host_width, job.host.size());
  }
  const auto print_row = [&](std::string_view id, std::string_view host, std::string_view state,
                             std::string_view left, std::string_view detail) {
    std::cout << std::format("{:{}}  {:{}}  {:9}  {:11}  {}\n", id, id_width, host, host_width, state, left,
                             detail);
  };
  std::cout << "\n";
  print_row("JOB", "HOST", "STATE", "TIME LEFT", "DETAIL");
  for (const JobView& job : status.jobs) {
    const std::string role = job.name != RunQueue::orchestrator_job ? ""
                             : job.detail.empty()                   ? "orchestrator"
                                                                    : "orchestrator: ";
    print_row(job.id.empty() ? "-" : job.id, job.host.empty() ? "-" : job.host, job.state,
              job.seconds_left ? describe_seconds(*job.seconds_left) : "-", role + job.detail);
  }
}

/// A run that has no results yet, as when it is queued, shows only its state.
void print_comparison(const Arguments& directories, const std::vector<RunStatus>& statuses) {
  std::vector<StoredRun> runs;
  for (const std::string& directory : directories) {
    if (const auto run = read_stored_run(open_any_run(directory), directory)) runs.push_back(*run);
  }
  const std::vector<TableRow> results = compare_runs(runs);
  std::vector<TableRow> rows{runs.empty() ? TableRow{"run"} : results.front()};
  rows.front().insert(rows.front().begin() + 1, "state");
  for (std::size_t i = 0; i < directories.size(); ++i) {
    const auto run = std::ranges::find(runs, directories[i], &StoredRun::name);
    TableRow& row =
        rows.emplace_back(run == runs.end() ? TableRow{directories[i]} : results[run - runs.begin() + 1]);
    row.insert(row.begin() + 1, statuses[i].state);
  }
  std::vector<std::size_t> widths(rows.front().size());
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const TableRow& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) std::cout << std::format("{:{}}  ", row[i], widths[i]);
    std::cout << row.back() << "\n";
  }
}

}  // namespace

void status_command(const Arguments& arguments) {
  Arguments directories{"work"};
  bool as_json = false;
  po::options_description options("Options", 110);
  options.add_options()("work-dir,w", po::value(&directories)->value_name("DIR")->multitoken(),
                        "the run (default: work), or several to compare");
  options.add_options()("json", po::bool_switch(&as_json),
                        "print a JSON object, or a list of them for several runs");
  if (!parse_arguments(arguments, status_usage, options)) return;

  std::vector<RunStatus> statuses;
  for (const std::string& directory : directories) statuses.push_back(read_status(open_any_run(directory)));
  if (!as_json)
    return statuses.size() > 1 ? print_comparison(directories, statuses) : print(statuses.front());
  std::cout << json_text(statuses.size() > 1 ? Json(statuses) : Json(statuses.front()), 2) << "\n";
}

}  // namespace shardtrain
