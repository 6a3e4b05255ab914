#pragma once

#include <variant>

#include "lib/plan/data_fingerprint.hpp"
#include "lib/plan/tally.hpp"
#include "lib/protocol/task.hpp"

namespace shardtrain {

struct TrialResult {
  DataFingerprint data_fingerprint;
  std::vector<Statistics> statistics;  ///< The trial measures these if the setup lacks them.
  std::vector<std::string> warnings;
  std::string libtorch;  ///< This is LibTorch's version, or empty under worker.command.
  int gpus = 0;          ///< The worker could choose from this many.
};

struct TrainingResult {
  std::string fault;  ///< Under `merge.bad_shards: skip`, this says why training gave no weights.
  // Joint training merges its weights itself, may end early, and leaves further files:
  int64_t end_step = 0;
  std::string outer_state;
  std::vector<std::string> shard_states;
};

struct ValidationResult {};
struct MergePartResult {};

struct ScriptResult {
  std::string output;  ///< The script has printed this.
};

struct Result {
  std::string task_id;
  int shard = 0;
  Tally tally;
  std::vector<Tally> parts;  ///< A joint task has a tally for each rank.
  std::string weights;       ///< The name is empty if the task has no weights to hand back.
  std::string host;
  std::string device;  ///< "CPU", "GPU 2"
  /// The alternatives are in the order of TaskKind.
  std::variant<TrialResult, TrainingResult, ValidationResult, MergePartResult, ScriptResult> details;

  /// Returns a result of `task` on this host, with nothing done yet.
  static Result of(const Task& task);
  [[nodiscard]] const TrialResult& trial() const { return std::get<TrialResult>(details); }
  [[nodiscard]] const TrainingResult& training() const { return std::get<TrainingResult>(details); }
  [[nodiscard]] bool has_fault() const {
    return std::holds_alternative<TrainingResult>(details) && !training().fault.empty();
  }
};
/// The record is flat. One that names no kind, as older work directories have, is a training task's.
void to_json(Json& json, const Result& result);
void from_json(const Json& json, Result& result);

}  // namespace shardtrain
