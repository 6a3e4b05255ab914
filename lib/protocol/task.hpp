#pragma once

#include <string>

#include "lib/base/files.hpp"
#include "lib/plan/stream.hpp"
#include "lib/protocol/merge_request.hpp"

namespace shardtrain {

enum class TaskKind : std::uint8_t {
  trial,  ///< Trains one batch and discards the outcome. Without start weights, its output is the initial
          ///< ones.
  train,
  validate,
  merge,   ///< One part of a large merge, which counts as one sample of the shard of its number.
  script,  ///< Runs a bash script, as dtrain does for a shard. It too counts as one sample.
};
NLOHMANN_JSON_SERIALIZE_ENUM(TaskKind, {{TaskKind::trial, "trial"},
                                        {TaskKind::train, "train"},
                                        {TaskKind::validate, "validate"},
                                        {TaskKind::merge, "merge"},
                                        {TaskKind::script, "script"}})

/// In an MPI mode, one task is for all shards. Each rank takes its part, and they merge as they go.
struct JointTerms {
  std::vector<std::string> shard_states;  ///< Each shard's optimizer state, if that is kept.
  std::string outer_state;
  double seconds = 0;  ///< After these, training ends at the next merge, to be committed.
};
SHARDTRAIN_RECORD(JointTerms, shard_states, outer_state, seconds)

/// A script writes to files of its own choosing, so two attempts at it never run at once.
struct Script {
  std::string file;
  std::string description;
};
SHARDTRAIN_RECORD(Script, file, description)

/// The arguments of a pure function. Paths are relative to the work directory.
struct Task {
  TaskKind kind = TaskKind::train;
  int64_t round = 0;
  std::string setup;
  SampleRange samples;
  int64_t earlier_steps = 0;        ///< Batches per shard in the epochs before this one.
  std::string weights;              ///< Empty: the model's initial weights.
  std::string optimizer_state;      ///< Empty: a fresh optimizer.
  std::optional<JointTerms> joint;  ///< With this, `samples` are those of shard 0.

  bool can_pause = true;  ///< Whether its worker is able to save a partial result.
  std::optional<MergePart> merge;
  std::optional<Script> script;

  [[nodiscard]] int shard() const { return samples.stream.shard; }
  [[nodiscard]] bool yields_weights() const { return kind == TaskKind::train || weights.empty(); }
  /// Throws an InputError unless a run of `of` could have made this task.
  void check(const Setup& of) const;
  /// Without the data, and without other shards' optimizer states.
  [[nodiscard]] std::vector<std::string> files_read() const;
  /// "train-3": unique within its round.
  [[nodiscard]] std::string name() const;
  /// "training of shard 3 in round 12"
  [[nodiscard]] std::string describe() const;
  /// Equal for equal tasks, in any process.
  [[nodiscard]] std::string id() const;
};
SHARDTRAIN_RECORD(Task, kind, round, setup, samples, earlier_steps, weights, optimizer_state, joint,
                  can_pause, merge, script)

/// Faults are InputErrors.
Task read_task(const fs::path& file);

}  // namespace shardtrain
