#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/run/changes.hpp"
#include "lib/run/claim.hpp"
#include "lib/run/round.hpp"

namespace shardtrain {

/// Is told how a run advances. The run knows nothing else of histories, reports or terminals.
class RunObserver {
 public:
  RunObserver() = default;
  RunObserver(const RunObserver&) = delete;
  RunObserver& operator=(const RunObserver&) = delete;
  virtual ~RunObserver() = default;

  virtual void on_trial(const TrialResult& /*trial*/) {}
  /// A round has been committed. Workers are waiting, so slow work belongs in on_outputs_written().
  virtual void on_commit() {}
  /// The outputs now show the last commit, which after damage may be an earlier one than before.
  virtual void on_outputs_written() {}
};

/// A claimed work directory and its last commit. The orchestrator and a worker that trains alone both move
/// a run forward through this, so either can resume the other's.
class Run {
 public:
  /// Starts or resumes. Throws an InputError if the stored run cannot go on with `setup`.
  /// `launch.threads: auto` is settled once for a run, since the thread count changes rounding.
  Run(const fs::path& directory, Setup setup, bool fresh);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  /// Removes the weights of a run on null data, which publishes nothing.
  ~Run();

  [[nodiscard]] const WorkDir& work() const { return work_; }
  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] const Claim& claim() const { return claim_; }
  [[nodiscard]] const Commit& last_commit() const { return last_; }
  /// A new run has no commit until its trial step has given the initial weights.
  [[nodiscard]] bool has_commit() const { return !last_.weights.empty(); }
  [[nodiscard]] bool is_finished() const { return last_.finishes(setup_.config.train); }
  /// Whether workers are needed: to train, or to check that moved or touched files are the old data.
  [[nodiscard]] bool has_work() const { return !is_finished() || doubts_data_; }
  /// Where the run resumes and what has changed since; empty for a new run.
  [[nodiscard]] const std::vector<std::string>& resume_notes() const { return resume_notes_; }

  /// The observer must live for as long as the run advances.
  void add_observer(RunObserver& observer) { observers_.push_back(&observer); }

  /// If the last commit has been damaged, goes back to the one before it, and returns true.
  bool recover();

  /// The next round's first batch, to find faults before workers are launched.
  [[nodiscard]] Task trial_task() const;
  /// In a new run, commits the initial weights that the trial gave; only then does `fresh` discard an old
  /// run. In a resumed one, throws an InputError if the trial saw other data.
  void accept_trial(const Result& result);

  [[nodiscard]] Round next_round() const { return {setup_, setup_name_, last_, claim_.number()}; }
  /// Leaves the tasks on disk, for `shardtrain-worker --task`.
  void store_tasks(const std::vector<Task>& tasks) const;
  /// Results of the next round that are on disk, though their weights may not be.
  [[nodiscard]] std::vector<Result> stored_results() const;
  /// The point after which a round counts. The files that `next` names must be on disk.
  void commit(Commit next);
  /// Writes the outputs of the last commit, and removes old rounds. Within an epoch, commit() leaves that to
  /// this, so that it can be done while the next round trains.
  void tidy_up();
  /// Leaves the cause for `orchestrate status` and the report.
  void record_failure(const std::exception& error) const { store_failure(work_, claim_.number(), error); }
  /// Lets the next start of CosmoFlow's command line discard this run.
  void make_disposable() { is_disposable_ = true; }
  /// Copies the latest model to `output`, unless that is empty, and its optimizer state to a file beside it.
  void export_model_to(const fs::path& output) const;

 private:
  void resume();
  void store_setup();
  void store_model_file() const;
  /// The last commit that is whole, with a warning for each later one.
  Commit find_intact_commit();
  void go_on_from(const Commit& commit);
  void publish_outputs();
  [[noreturn]] void refuse(const std::string& changes) const;

  WorkDir work_;
  Claim claim_;
  Setup setup_;
  bool is_fresh_;
  std::string setup_name_;
  Commit last_;
  std::optional<Commit> before_last_;  ///< Until tidy_up().
  bool doubts_data_ = false;
  bool is_disposable_ = false;
  std::vector<SetupChange> changes_;  ///< Not yet recorded.
  std::vector<std::string> resume_notes_;
  std::vector<RunObserver*> observers_;
};

}  // namespace shardtrain
