#include "lib/run/run.hpp"

#include <ranges>

#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/overlapped_io.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "lib/plan/preprocessing.hpp"
#include "lib/plan/shard_plan.hpp"
#include "lib/run/outputs.hpp"
#include "lib/weights/checksum.hpp"
#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

int automatic_threads(const Config& config) {
  // A login node's CPUs say nothing about a job's.
  return config.launch.cpus.value_or(
      config.launch.is_local() ? std::max(1, allowed_cpus() / config.train.shards) : 1);
}

/// A newer file only triggers a check of its values, so clocks need not agree.
bool has_newer_data(const Setup& setup, fs::file_time_type than) {
  const std::chrono::nanoseconds time = std::chrono::file_clock::to_sys(than).time_since_epoch();
  return std::ranges::any_of(std::views::values(setup.versions.files),
                             [&](const auto& version) { return version.second > time.count(); });
}

}  // namespace

Run::Run(const fs::path& directory, Setup setup, bool fresh)
    : work_(WorkDir::create(directory)), claim_(work_), setup_(std::move(setup)), is_fresh_(fresh) {
  open_log_file(work_.run_log());
  // This also fences off a frozen earlier holder, by removing any file that it was about to publish.
  work_.remove_temporaries();
  try {
    if (work_.last_commit() && !fresh) resume();
    store_setup();
    store_model_file();
    if (!setup_.versions.files.empty()) write_json(work_.data_versions(), setup_.versions);
  } catch (const std::exception&) {
    claim_.require_held();  // Whatever has failed, a lost claim is the cause to name.
    throw;
  }
}

void Run::store_model_file() const {
  const std::optional<std::string>& source = setup_.config.model.torchscript;
  if (!source) return;
  const fs::path copy = work_ / WorkDir::model_file(setup_.model_checksum);
  retry_transient_io([&] {
    if (fs::exists(copy) && checksum_of(copy) == setup_.model_checksum) return;
    PendingFile file(copy);
    InputFile(*source).for_each_piece([&](std::span<const std::byte> piece) { file.append(piece); });
    file.publish();
  });
}

void Run::store_setup() {
  if (!setup_.config.launch.threads) setup_.config.launch.threads = automatic_threads(setup_.config);
  const std::string stored = setup_.as_json().dump(1);
  setup_name_ = WorkDir::setup(fingerprint(stored));
  write_text(work_ / setup_name_, stored);
}

Commit Run::find_intact_commit() {
  std::vector<std::string> faults;
  const std::set<int64_t> rounds = work_.commits();
  if (rounds.empty())
    throw Error("the commits in {} could not be seen again; {}", work_.root().string(), how_to_resume);
  for (const int64_t round : std::views::reverse(rounds)) {
    try {
      const Commit commit = read_sealed(work_.commit(round));
      std::vector<std::string> files = commit.shard_states;
      files.insert(files.end(), {commit.weights, commit.outer_state});
      files.insert(files.end(), commit.bases.begin(), commit.bases.end());
      if (const auto damage = find_damage(work_, files, setup_.config.launch.file_grace))
        throw Error("{}", *damage);
      if (!faults.empty()) log_warning(std::format("{}; going back to round {}", join(faults, "; "), round));
      return commit;
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    } catch (const std::system_error& error) {
      throw Error("{}; round {} may well be intact, so it is kept; {}", error.what(), round, how_to_resume);
    }
  }
  throw Error(
      "no commit in {} is intact: {}. Restore it, or start anew with --fresh, perhaps from a copy of {} as "
      "model.weights",
      work_.root().string(), join(faults, "; "), work_.model().filename().string());
}

void Run::resume_from(const Commit& commit) {
  claim_.require_held();
  for (const int64_t round : work_.commits()) {
    if (round > commit.round) remove_path(work_.commit(round));
  }
  last_ = commit;
  before_last_.reset();
  since_large_model_.reset();
  published_best_.clear();
  publish_outputs();  // The last process may have died right after its commit.
}

bool Run::recover() {
  if (!has_commit() || !claim_.is_held()) return false;
  const Commit intact = find_intact_commit();
  if (intact.round == last_.round) return false;
  resume_from(intact);
  return true;
}

Run::~Run() {
  try {
    if (setup_.config.data.is_null && claim_.is_held()) work_.clear({});
    if (are_models_stale_) publish_models();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next start does it
  }
}

void Run::publish_outputs() {
  if (setup_.config.data.is_null) return;
  are_models_stale_ = true;
  if (!may_put_off_models()) publish_models();
  if (last_.ends_epoch())
    retry_transient_io([&] { write_epoch_records(work_, setup_, last_, [&] { claim_.require_held(); }); });
  for (RunObserver* observer : observers_) observer->on_outputs_written();
}

bool Run::may_put_off_models() const {
  const auto is_older = [&](const std::string& base) {
    return !base.starts_with(WorkDir::round(last_.round));
  };
  return since_large_model_ && since_large_model_->seconds() < setup_.config.launch.seconds_between_saves() &&
         !is_finished() && (!last_.ends_epoch() || std::ranges::any_of(last_.bases, is_older));
}

void Run::publish_models() {
  constexpr std::uintmax_t large_bytes = 8 << 20;
  const auto require_claim = [&] { claim_.require_held(); };
  retry_transient_io([&] {
    // The end of an epoch may have been put off for a large model.
    write_models(work_, setup_, last_, last_.ends_epoch() || since_large_model_, require_claim);
    if (fs::file_size(work_.model()) >= large_bytes) since_large_model_.emplace();
  });
  are_models_stale_ = false;
  if (!last_.best || last_.best->weights == published_best_) return;
  try {
    retry_transient_io([&] {
      export_model(work_ / last_.best->weights, work_.best_model(), Durability::synced, require_claim);
    });
  } catch (const InputError& error) {
    if (last_.best->weights == last_.weights) throw;
    log_warning(std::format("{} is left as it is: {}", work_.best_model().string(), error.what()));
  }
  published_best_ = last_.best->weights;
}

void Run::refuse(const std::string& changes) const {
  throw InputError(
      "{} holds a run that cannot go on with these changes: {}. Undo them, choose another directory with -w, "
      "or discard that run with --fresh",
      work_.root().string(), changes);
}

void Run::resume() {
  last_ = find_intact_commit();
  Setup& before = resumed_setup_;
  try {
    before = read_setup(work_, last_.setup);
  } catch (const std::exception& error) {
    if (setup_.lacks_statistics()) {
      for (const ColumnFacts& facts : column_facts_in(TensorFile(work_ / last_.weights)))
        setup_.statistics.push_back(facts.statistics);
      setup_.statistics.resize(setup_.statistics_count());
    }
    store_setup();  // This restores the file, if the setup has not changed.
    // The run may have begun in a release without the next two keys.
    if (auto& compression = setup_.config.merge.compression; setup_name_ != last_.setup && !compression) {
      compression = "none";
      store_setup();
    }
    if (auto& rule = setup_.config.merge.outer.orthogonalize; setup_name_ != last_.setup && !rule) {
      rule = false;
      setup_.choose_merge_interval();
      store_setup();
    }
    if (setup_name_ != last_.setup)
      throw Error("{}; the command that last ran here, unchanged, restores it", error.what());
    log_warning(std::format("{}; restored it", error.what()));
    before = setup_;
  }
  setup_.keep_choices_of(before);
  check_changes();
  resume_from(Commit(last_));
}

void Run::check_changes() {
  constexpr std::size_t most_shown = 8;
  resume_notes_.clear();
  const bool is_within_epoch = last_.position.step > 0;
  if (last_.position.epoch + (is_within_epoch ? 1 : 0) > setup_.config.train.epochs) {
    throw InputError(
        "{} holds a run of {}{}, more than the {} asked for; raise -e, or choose another directory with -w",
        work_.root().string(), counted(last_.position.epoch, "epoch"),
        is_within_epoch ? " and part of another" : "", setup_.config.train.epochs);
  }
  if (is_finished()) {
    resume_notes_.emplace_back("this run is finished already; a larger -e continues it");
    must_check_data_ = has_newer_data(
        setup_, retry_transient_io([&] { return fs::last_write_time(work_.commit(last_.round)); }));
  } else {
    resume_notes_.push_back(
        std::format("resuming in epoch {}, after round {}", last_.position.epoch + 1, last_.round));
  }
  std::vector<std::string> refused;
  changes_ = compare_setups(resumed_setup_, setup_);
  std::ranges::copy(compare_launches(work_, setup_.config.launch), std::back_inserter(changes_));
  for (const SetupChange& change : changes_) {
    must_check_data_ = must_check_data_ || change.key == data_files_key;
    if (change.allows_resume) {
      resume_notes_.push_back("changed " + change.description);
    } else if (refused.size() < most_shown) {
      refused.push_back(change.description);
    }
  }
  if (!refused.empty()) refuse(join(refused, "; "));
  if (is_within_epoch && last_.position.shards != setup_.config.train.shards) {
    resume_notes_.push_back(
        std::format("this epoch ends on {}, as it began", counted(last_.position.shards, "shard")));
  }
}

void Run::adopt_script_facts(const Json& facts) {
  setup_.adopt_script_facts(facts);
  const TrainConfig& train = setup_.config.train;
  if (!setup_.config.data.valid && (train.early_stopping || train.monitor != "loss"))
    throw InputError(
        "train.monitor and train.early_stopping need validation, but the script has only one loader");
  if (!has_commit()) return;
  check_changes();
  store_setup();
}

Task Run::finish_task() const {
  return {.kind = TaskKind::finish,
          .round = last_.round,
          .setup = setup_name_,
          .samples = {{.shards = last_.position.shards}, {0, 1}},
          .earlier_steps = last_.position.earlier_steps,
          .weights = last_.weights,
          .context = TaskContext{last_.position.epoch, last_.metrics}};
}

void Run::show_warnings(const std::vector<Result>& results) {
  for (const Result& result : results) {
    for (const std::string& warning : result.warnings) {
      if (shown_warnings_.insert(warning).second) log_warning(warning);
    }
  }
}

Task Run::trial_task() const {
  // A script's trial trains no batch, so the batch leaves no trace in the script's own variables.
  if (setup_.config.script() != nullptr) {
    Task task = finish_task();
    task.kind = TaskKind::trial;
    task.round = has_commit() ? last_.round + 1 : 0;
    return task;
  }
  Task task = next_round().training_tasks().front();
  task.kind = TaskKind::trial;
  if (!has_commit()) task.round = 0;
  Range& positions = task.samples.positions;
  const int64_t batch_size = setup_.config.train.batch_size;
  positions.last =
      Batches(task.samples.stream.size(setup_), batch_size).start(positions.first / batch_size + 1);
  return task;
}

void Run::accept_trial(const Result& result) {
  const TrialResult& trial = result.trial();
  if (setup_.config.script() != nullptr) adopt_script_facts(trial.script_facts);
  if (!has_commit()) {
    claim_.require_held();
    if (!is_fresh_ && work_.last_commit())
      throw Error("{} holds commits that could not be seen at the start; {}", work_.root().string(),
                  how_to_resume);
    const std::string tried = setup_name_;
    setup_.statistics = trial.statistics;
    store_setup();
    work_.clear({tried, setup_name_, WorkDir::model_file(setup_.model_checksum), result.weights,
                 WorkDir::task(trial_task())});
    commit({.setup = setup_name_, .data_fingerprint = trial.data_fingerprint, .weights = result.weights});
  }
  if (const auto place = reconcile(last_.data_fingerprint, trial.data_fingerprint, setup_))
    refuse(std::format("the data holds other values than before in {}", *place));
  work_.migrate();
  record_changes(work_, last_, std::exchange(changes_, {}), setup_.config.launch);
  write_preprocessing(work_, setup_);
  for (RunObserver* observer : observers_) observer->on_trial(trial);
}

void Run::store_tasks(const std::vector<Task>& tasks) const {
  if (tasks.empty()) return;
  const fs::path directory = work_ / WorkDir::round(tasks.front().round);
  if (make_directory(directory)) sync_to_disk(directory.parent_path());
  for_each_overlapped(tasks.size(), [&](std::size_t i) {
    if (tasks[i].context && tasks[i].context->is_ahead) return;  // It is stored once it has the metrics.
    write_json(work_ / WorkDir::task(tasks[i]), tasks[i], Durability::cached);
  });
}

std::vector<Result> Run::stored_results() const {
  const fs::path directory = work_ / WorkDir::round(last_.round + 1);
  std::vector<Result> results;
  for (const std::string& name : list_names(directory)) {
    if (!WorkDir::is_training_result(name)) continue;
    try {
      results.push_back(read_sealed(directory / name));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a damaged result's task runs again
    }
  }
  return results;
}

void Run::commit(Commit next) {
  finish_commit();  // A round that ran no tasks has not called this yet.
  next.is_disposable = is_disposable_;
  next.bases = bases_of(work_, next.weights);
  if (next.best && next.best->weights == next.weights) next.best->bases = next.bases;
  const std::string record = seal(next);
  retry_transient_io([&] {
    PendingFile file(work_.commit(next.round));
    file.append(record);
    claim_.require_held();  // A process that takes over after this check removes the pending file.
    if (!file.publish_if_first() && read_text(work_.commit(next.round)) != record)
      throw Error("another process has committed round {} in {}", next.round, work_.root().string());
  });
  before_last_ = std::exchange(last_, next);
  if (last_.position.step == 0) finish_commit();
  for (RunObserver* observer : observers_) observer->on_commit();
}

void Run::finish_commit() {
  if (!before_last_) return;
  const Commit previous = std::exchange(before_last_, std::nullopt).value();
  publish_outputs();

  // The previous round is kept, because it holds the start weights of this round's tasks.
  std::set<std::string> spared(previous.shard_states.begin(), previous.shard_states.end());
  spared.insert(previous.bases.begin(), previous.bases.end());
  if (previous.best) {
    spared.insert(previous.best->weights);
    spared.insert(previous.best->bases.begin(), previous.best->bases.end());
  }
  work_.prune(previous.round, spared);
}

void Run::export_model_to(const fs::path& output) const {
  if (output.empty()) return;
  retry_transient_io([&] { export_model(work_ / last_.weights, output, Durability::synced, [] {}); });
  const std::string& state = last_.shard_states.empty() ? last_.weights : last_.shard_states.front();
  if (!state.empty())
    retry_transient_io([&] { export_optimizer_state(work_ / state, optimizer_file_beside(output)); });
}

}  // namespace shardtrain
