#include "common/run/run.hpp"

#include "common/host.hpp"
#include "common/run/outputs.hpp"
#include "common/text.hpp"
#include "common/weights.hpp"

namespace shardtrain {
namespace {

int automatic_threads(const Config& config) {
  // A login node's CPUs say nothing about a job's.
  return config.launch.cpus.value_or(
      config.launch.is_local() ? std::max(1, allowed_cpus() / config.train.shards) : 1);
}

}  // namespace

Run::Run(const fs::path& directory, Setup setup, bool fresh)
    : work_(WorkDir::create(directory)), claim_(work_), setup_(std::move(setup)) {
  work_.remove_temporaries();
  if (const auto round = work_.last_commit(); round && !fresh) resume(*round);
  if (!setup_.config.launch.threads) setup_.config.launch.threads = automatic_threads(setup_.config);

  const std::string stored = setup_.as_json().dump(1);
  setup_name_ = WorkDir::setup(fingerprint(stored));
  write_text(work_ / setup_name_, stored);
}

void Run::refuse(const std::string& changes) const {
  throw InputError(
      "{} holds a run that cannot go on with these changes: {}. Undo them, choose another directory with -w, "
      "or discard that run with --fresh",
      work_.root().string(), changes);
}

void Run::resume(int64_t round) {
  constexpr std::size_t most_shown = 8;
  last_ = read_json(work_.commit(round));
  const Setup before = Setup::from(read_json(work_ / last_.setup));
  if (!setup_.config.launch.threads) setup_.config.launch.threads = before.config.launch.threads;

  if (last_.position.epoch > setup_.config.train.epochs) {
    throw InputError(
        "{} holds a run of {}, more than the {} asked for; raise -e, or choose another directory with -w",
        work_.root().string(), counted(last_.position.epoch, "epoch"), setup_.config.train.epochs);
  }
  if (!is_finished()) {
    resume_notes_.push_back(
        std::format("resuming in epoch {}, after round {}", last_.position.epoch + 1, round));
  }
  std::vector<std::string> refused;
  for (const SetupChange& change : compare_setups(before, setup_)) {
    has_data_moved_ = has_data_moved_ || change.key == data_files_key;
    if (change.allows_resume) {
      resume_notes_.push_back("changed " + change.description);
    } else if (refused.size() < most_shown) {
      refused.push_back(change.description);
    }
  }
  if (!refused.empty()) refuse(join(refused, "; "));
  if (last_.position.step > 0 && last_.position.shards != setup_.config.train.shards) {
    resume_notes_.push_back(
        std::format("this epoch ends on {}, as it began", counted(last_.position.shards, "shard")));
  }
  write_outputs(work_, setup_, last_);  // the last process may have died right after its commit
}

Task Run::trial_task() const {
  Task task = next_round().training_tasks().front();
  task.kind = TaskKind::trial;
  if (last_.weights.empty()) task.round = 0;
  Range& positions = task.samples.positions;
  const int64_t batch_size = setup_.config.train.batch_size;
  positions.last =
      Batches(task.samples.stream.size(setup_), batch_size).start(positions.first / batch_size + 1);
  return task;
}

void Run::accept_trial(const Result& trial) {
  if (last_.weights.empty()) {
    claim_.require_held();
    work_.clear({setup_name_, trial.weights, WorkDir::task(trial_task())});
    commit({.setup = setup_name_, .data_fingerprint = trial.data_fingerprint, .weights = trial.weights});
  }
  for (const auto& [split, hash] : trial.data_fingerprint) {
    if (last_.data_fingerprint.try_emplace(split, hash).first->second != hash)
      refuse("the data files hold other values than before");
  }
  write_preprocessing(work_, setup_);
}

void Run::store_tasks(const std::vector<Task>& tasks) const {
  if (tasks.empty()) return;
  const fs::path directory = work_ / WorkDir::round(tasks.front().round);
  if (fs::create_directory(directory, work_.root())) sync_to_disk(directory.parent_path());
  for (const Task& task : tasks) write_json(work_ / WorkDir::task(task), task, Durability::cached);
}

std::vector<Result> Run::stored_results() const {
  const fs::path directory = work_ / WorkDir::round(last_.round + 1);
  std::vector<Result> results;
  for (const std::string& name : list_names(directory)) {
    if (!WorkDir::is_training_result(name)) continue;
    try {
      const Result result = read_json(directory / name);
      if (!result.weights.empty()) (void)TensorFile(work_ / result.weights);
      results.push_back(result);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a damaged result's task runs again
    }
  }
  return results;
}

void Run::commit(Commit next) {
  next.is_disposable = is_disposable_;
  claim_.require_held();
  PendingFile file(work_.commit(next.round));
  file.append(Json(next).dump(1));
  if (!file.publish_if_first()) {
    throw Error("another process has committed round {} in {}", next.round, work_.root().string());
  }
  const Commit previous = std::exchange(last_, next);
  write_outputs(work_, setup_, last_);

  // The round before stays: it holds the start of this round's tasks.
  std::set<std::string> spared(previous.shard_states.begin(), previous.shard_states.end());
  work_.prune(previous.round, spared);
}

void Run::export_model_to(const fs::path& output) const {
  if (!output.empty()) export_model(work_ / last_.weights, output, Durability::synced);
}

}  // namespace shardtrain
