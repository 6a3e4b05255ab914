#pragma once

#include <string>

#include "lib/base/files.hpp"
#include "lib/plan/stream.hpp"
#include "lib/protocol/merge_request.hpp"

namespace shardtrain {

enum class TaskKind : std::uint8_t {
  trial,  ///< The task trains one batch and discards it. Without start weights, it outputs initial weights.
  train,
  validate,
  merge,      ///< The task is one part of a large merge. It counts as one sample, with the part as its shard.
  script,     ///< The task runs a bash script, as dtrain does for a shard. It counts as one sample.
  epoch_end,  ///< The task runs what follows the loops of a PyTorch script's epoch. It counts as one sample.
  finish,     ///< The task runs what follows a PyTorch script's last epoch. It counts as one sample.
};
NLOHMANN_JSON_SERIALIZE_ENUM(TaskKind, {{TaskKind::trial, "trial"},
                                        {TaskKind::train, "train"},
                                        {TaskKind::validate, "validate"},
                                        {TaskKind::merge, "merge"},
                                        {TaskKind::script, "script"},
                                        {TaskKind::epoch_end, "epoch_end"},
                                        {TaskKind::finish, "finish"}})

/// In an MPI mode, one joint task covers all shards. Each rank trains one, and the ranks merge as they go.
struct JointTerms {
  std::vector<std::string> shard_states;  ///< Each shard has an optimizer state here, if those are kept.
  std::string outer_state;
  double seconds = 0;  ///< After this time, training ends at the next merge and is committed.
};
SHARDTRAIN_RECORD(JointTerms, shard_states, outer_state, seconds)

/// A script chooses its own output files, so two attempts at one script never run at once.
struct Script {
  std::string file;
  std::string description;
};
SHARDTRAIN_RECORD(Script, file, description)

/// This tells worker.command where the run stands.
struct TaskContext {
  int epoch = 0;          ///< Validation needs this, as its stream is always that of epoch 0.
  Json metrics;           ///< A script sees these as `run.metrics`.
  bool is_ahead = false;  ///< Validation is still running, so a script that reads `metrics` returns the task.
};
SHARDTRAIN_RECORD(TaskContext, epoch, metrics, is_ahead)

/// A task holds the arguments of a pure function. Paths are relative to the work directory.
struct Task {
  TaskKind kind = TaskKind::train;
  int64_t round = 0;
  std::string setup;
  SampleRange samples;
  int64_t earlier_steps = 0;        ///< This counts the batches per shard in all earlier epochs.
  std::string weights;              ///< An empty name means the model's initial weights.
  std::string optimizer_state;      ///< An empty name means a fresh optimizer.
  std::optional<JointTerms> joint;  ///< In a joint task, `samples` are those of shard 0.

  bool can_pause = true;  ///< The task's worker can save a partial result.
  std::optional<MergePart> merge;
  std::optional<Script> script;
  std::optional<TaskContext> context;
  std::optional<int> early_part;  ///< The worker is to sum this part of the round's merge while it trains.

  [[nodiscard]] int shard() const { return samples.stream.shard; }
  [[nodiscard]] bool yields_weights() const {
    return kind == TaskKind::train || kind == TaskKind::epoch_end || weights.empty();
  }
  /// Throws an InputError unless a run with the setup `of` could have made this task.
  void check(const Setup& of) const;
  /// Returns the task's input files, except for the data and the other shards' optimizer states.
  [[nodiscard]] std::vector<std::string> files_read() const;
  /// Returns a name such as "train-3", which is unique within the round.
  [[nodiscard]] std::string name() const;
  /// Returns text such as "training of shard 3 in round 12".
  [[nodiscard]] std::string describe() const;
  /// Returns a hash that is equal for equal tasks, in any process.
  [[nodiscard]] std::string id() const;
};
SHARDTRAIN_RECORD(Task, kind, round, setup, samples, earlier_steps, weights, optimizer_state, joint,
                  can_pause, merge, script, context, early_part)

/// Throws an InputError if the file holds no readable task.
Task read_task(const fs::path& file);

}  // namespace shardtrain
