#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/protocol/merge_request.hpp"
#include "lib/protocol/result.hpp"
#include "lib/run/commit.hpp"

namespace shardtrain {

/// Plans the work between one commit and the next. A Round only decides, and does no I/O.
class Round {
 public:
  /// `setup`, stored as `setup_name`, must outlive the round.
  Round(const Setup& setup, std::string setup_name, Commit previous, int64_t claim);

  [[nodiscard]] int64_t number() const { return previous_.round + 1; }
  [[nodiscard]] const Position& start() const { return start_; }
  [[nodiscard]] bool ends_epoch() const { return end_.step == 0; }

  /// Returns a task for each shard that has batches left, in shard order. An MPI mode has one joint task.
  [[nodiscard]] std::vector<Task> training_tasks() const;
  /// Accepts the results of training_tasks(), in their order. A joint task may have ended the round early.
  /// Returns warnings about bad shards, and throws if no good shard is left.
  std::vector<std::string> accept_results(const std::vector<Result>& trained);
  /// Returns the names of the merged weights and the outer state.
  [[nodiscard]] std::vector<std::string> merged_files() const {
    return {merged_weights(), merged_outer_state()};
  }
  /// Returns nothing if the results are already merged.
  [[nodiscard]] std::optional<MergeRequest> merge_request() const;
  void accept_merge(const MergeSummary& summary) { squared_drift_ = summary.squared_drift; }
  /// Returns no tasks unless the round ends an epoch and there is validation data.
  [[nodiscard]] std::vector<Task> validation_tasks() const;
  /// Returns the next round as it is without validation, unless there is none or early stopping may prevent
  /// it.
  [[nodiscard]] std::optional<Round> likely_successor() const;
  /// Returns nothing unless the round ends an epoch of a script.
  [[nodiscard]] std::optional<Task> epoch_end_task(const std::vector<Result>& validated) const;
  /// Returns the epoch's end for a worker other than the main one, which need not wait for validation.
  [[nodiscard]] std::optional<Task> early_epoch_end_task() const;
  void accept_epoch_end(const Result& result) { epoch_end_ = result; }
  [[nodiscard]] Commit commit(const std::vector<Result>& validated, double seconds, int retries) const;

  /// Returns what the tasks after those of `kind` will read, in order, so that workers can prefetch.
  [[nodiscard]] std::vector<SampleRange> reads_after(TaskKind kind) const;

 private:
  [[nodiscard]] Position begin_round(Position position) const;
  [[nodiscard]] Position end_round(Position start) const;
  [[nodiscard]] Position position_at(Position start, int64_t step) const;
  [[nodiscard]] std::vector<SampleRange> training_reads(const Position& start) const;
  [[nodiscard]] std::vector<SampleRange> validation_reads() const;
  [[nodiscard]] bool is_joint() const { return setup_->config.merge.uses_mpi(); }
  [[nodiscard]] int tasks_for(int shards) const { return is_joint() ? 1 : shards; }
  [[nodiscard]] std::string optimizer_state_of(int shard) const;
  [[nodiscard]] std::string merged_weights() const;
  [[nodiscard]] std::string merged_outer_state() const;
  [[nodiscard]] std::vector<std::string> shard_states() const;
  /// Returns the metrics of the epoch that this round ends, without validation if `validated` is empty.
  [[nodiscard]] Json metrics(const std::vector<Result>& validated) const;

  const Setup* setup_;
  std::string setup_name_;
  Commit previous_;
  int64_t claim_;
  Position start_;
  Position end_;
  std::vector<Result> trained_;  ///< These are the results that go into the merge.
  std::optional<Result> epoch_end_;
  int left_out_ = 0;
  std::map<int, double> losses_;
  double squared_drift_ = 0;  ///< This stays 0 in an MPI mode, where the ranks tally the drift.
};

/// Returns the batch count of the largest shard.
int64_t steps_per_epoch(const Setup& setup, int shards);
/// Returns how often an epoch merges weights, through files or MPI, after any warm-up.
int64_t merges_per_epoch(const Setup& setup);

}  // namespace shardtrain
