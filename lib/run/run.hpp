#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/run/changes.hpp"
#include "lib/run/claim.hpp"
#include "lib/run/round.hpp"

namespace shardtrain {

/// An observer is told how a run advances. The run itself knows nothing of histories, reports or terminals.
class RunObserver {
 public:
  RunObserver() = default;
  RunObserver(const RunObserver&) = delete;
  RunObserver& operator=(const RunObserver&) = delete;
  virtual ~RunObserver() = default;

  virtual void on_trial(const TrialResult& /*trial*/) {}
  /// A round has been committed. Workers are waiting, so slow work belongs in on_outputs_written().
  virtual void on_commit() {}
  /// The outputs now show the last commit. After damage, that commit may be older than the previous one.
  virtual void on_outputs_written() {}
};

/// A claimed work directory and its last commit. The orchestrator and a worker that trains alone both advance
/// a run through this class, so either can resume the other's run.
class Run {
 public:
  /// Starts or resumes. Throws an InputError if the stored run cannot go on with `setup`.
  /// `launch.threads: auto` is settled once for a run, since the thread count changes rounding.
  Run(const fs::path& directory, Setup setup, bool fresh);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  /// Writes a model that has been put off, or removes the weights of a run on null data.
  ~Run();

  [[nodiscard]] const WorkDir& work() const { return work_; }
  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] const Claim& claim() const { return claim_; }
  [[nodiscard]] const Commit& last_commit() const { return last_; }
  /// A new run has no commit until its trial step has given the initial weights.
  [[nodiscard]] bool has_commit() const { return !last_.weights.empty(); }
  [[nodiscard]] bool is_finished() const { return last_.finishes(setup_.config.train); }
  /// Returns whether workers are needed, to train or to check that moved or touched files hold the same data.
  /// Only a script itself can tell whether it now wants more epochs.
  [[nodiscard]] bool has_work() const {
    return !is_finished() || must_check_data_ || setup_.config.script() != nullptr;
  }
  /// Returns notes on where the run resumes and what has changed. A new run has none.
  [[nodiscard]] const std::vector<std::string>& resume_notes() const { return resume_notes_; }

  /// The observer must live for as long as the run advances.
  void add_observer(RunObserver& observer) { observers_.push_back(&observer); }

  /// If the last commit is damaged, goes back to the latest intact commit and returns true.
  bool recover();

  /// Returns a task of the next round's first batch, which finds faults before the round begins.
  [[nodiscard]] Task trial_task() const;
  /// In a new run, commits the trial's initial weights; only then does `fresh` discard an old run. In a
  /// resumed run, throws an InputError if the trial saw different data.
  void accept_trial(const Result& result);
  /// Returns the task that runs the rest of a script, from the last commit.
  [[nodiscard]] Task finish_task() const;
  /// Logs the results' warnings, each only once.
  void show_warnings(const std::vector<Result>& results);

  [[nodiscard]] Round next_round() const { return {setup_, setup_name_, last_, claim_.number()}; }
  /// Returns whether each end of a script's epoch has so far come out the same in all workers.
  [[nodiscard]] bool are_epoch_ends_alike() const { return are_epoch_ends_alike_; }
  void note_unlike_epoch_ends() { are_epoch_ends_alike_ = false; }
  /// Leaves the tasks on disk, for `shardtrain-worker --task`.
  void store_tasks(const std::vector<Task>& tasks) const;
  /// Returns the next round's training results that are on disk. Their weights may be missing.
  [[nodiscard]] std::vector<Result> stored_results() const;
  /// Commits a round, which counts only from then on. The files that `next` names must be on disk.
  void commit(Commit next);
  /// Writes the outputs of the last commit, and removes old rounds. Within an epoch, commit() does not call
  /// this, so that the caller can do so while the next round trains.
  void finish_commit();
  /// Records the cause for `orchestrate status` and the report.
  void record_failure(const std::exception& error) const { store_failure(work_, claim_.number(), error); }
  /// Lets the next start of CosmoFlow's command line discard this run.
  void make_disposable() { is_disposable_ = true; }
  /// Copies the latest model to `output` and its optimizer state beside it, unless `output` is empty.
  void export_model_to(const fs::path& output) const;

 private:
  void resume();
  /// Throws an InputError unless the stored run can go on with this setup, and notes the changes.
  void check_changes();
  void adopt_script_facts(const Json& facts);
  void store_setup();
  void store_model_file() const;
  /// Returns the last intact commit, and warns of any later damaged ones.
  Commit find_intact_commit();
  void resume_from(const Commit& commit);
  void publish_outputs();
  /// Returns whether writing the model now would cost much more than the round itself has.
  [[nodiscard]] bool may_put_off_models() const;
  void publish_models();
  [[noreturn]] void refuse(const std::string& changes) const;

  WorkDir work_;
  Claim claim_;
  Setup setup_;
  Setup resumed_setup_;  ///< The last commit had this setup when the run was resumed.
  bool is_fresh_;
  std::string setup_name_;
  Commit last_;
  std::optional<Commit> before_last_;           ///< The previous commit is kept until finish_commit().
  std::optional<Stopwatch> since_large_model_;  ///< This restarts whenever a large model is written.
  bool are_models_stale_ = false;
  std::string published_best_;
  bool must_check_data_ = false;
  bool is_disposable_ = false;
  bool are_epoch_ends_alike_ = true;
  std::vector<SetupChange> changes_;  ///< These changes are not recorded yet.
  std::vector<std::string> resume_notes_;
  std::set<std::string> shown_warnings_;
  std::vector<RunObserver*> observers_;
};

}  // namespace shardtrain
