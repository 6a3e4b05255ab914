#pragma once

#include <string>

#include "lib/base/files.hpp"
#include "lib/plan/data_fingerprint.hpp"
#include "lib/plan/stream.hpp"
#include "lib/plan/tally.hpp"
#include "lib/protocol/merge_request.hpp"

namespace shardtrain {

enum class TaskKind : std::uint8_t {
  trial,  ///< Trains one batch and discards the outcome. Without start weights, its output is the initial
          ///< ones.
  train,
  validate,
  merge,  ///< One part of a large merge, which counts as one sample of the shard of its number.
};
NLOHMANN_JSON_SERIALIZE_ENUM(TaskKind, {{TaskKind::trial, "trial"},
                                        {TaskKind::train, "train"},
                                        {TaskKind::validate, "validate"},
                                        {TaskKind::merge, "merge"}})

/// In an MPI mode, one task is for all shards. Each rank takes its part, and they merge as they go.
struct JointTerms {
  std::vector<std::string> shard_states;  ///< Each shard's optimizer state, if that is kept.
  std::string outer_state;
  double seconds = 0;  ///< After these, training ends at the next merge, to be committed.
};
SHARDTRAIN_RECORD(JointTerms, shard_states, outer_state, seconds)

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
                  can_pause, merge)

/// Faults are InputErrors.
Task read_task(const fs::path& file);

struct Result {
  std::string task_id;
  int shard = 0;
  Tally tally;
  std::string weights;  ///< Empty if the task has no weights to hand back.
  std::string host;
  int gpus = 0;  ///< How many the worker could choose from.
  // From a trial:
  DataFingerprint data_fingerprint;
  std::vector<Statistics> statistics;  ///< If the setup lacked them.
  std::vector<std::string> warnings;
  std::string libtorch;  ///< Its version, or empty under worker.command.

  std::string fault;  ///< Why training gave no weights, under `merge.bad_shards: skip`.

  // From joint training, whose weights are merged already:
  int64_t end_step = 0;
  std::vector<Tally> parts;  ///< Each rank's.
  std::string outer_state;
  std::vector<std::string> shard_states;

  std::string device;  ///< "CPU", "GPU 2"
};
SHARDTRAIN_RECORD(Result, task_id, shard, tally, weights, host, gpus, data_fingerprint, statistics, warnings,
                  fault, end_step, parts, outer_state, shard_states, device, libtorch)

}  // namespace shardtrain
