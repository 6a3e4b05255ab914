#pragma once

#include <variant>

#include "lib/plan/data_fingerprint.hpp"
#include "lib/plan/tally.hpp"
#include "lib/protocol/task.hpp"

namespace shardtrain {

struct TrialResult {
  DataFingerprint data_fingerprint;
  std::vector<Statistics> statistics;  ///< The trial measures these if the setup lacks them.
  std::string libtorch;                ///< This is LibTorch's version, or empty under worker.command.
  int gpus = 0;                        ///< The worker could choose from this many GPUs.
  Json script_facts;
};

struct TrainingResult {
  std::string fault;  ///< Under `merge.bad_shards: skip`, this says why training gave no weights.
  // Only joint training sets the next fields. It merges its own weights, and may end early.
  int64_t end_step = 0;
  std::string outer_state;
  std::vector<std::string> shard_states;
};

struct ValidationResult {};
struct MergePartResult {};

struct ScriptResult {
  std::string output;  ///< This is the script's standard output.
};

struct EpochEndResult {
  bool stops = false;  ///< The script has left its loop over the epochs.
};

struct FinishResult {};

struct Result {
  std::string task_id;
  int shard = 0;
  Tally tally;
  std::vector<Tally> parts;  ///< A joint task has a tally for each rank.
  std::string weights;       ///< The name is empty if the task yields no weights.
  std::string host;
  std::string device;  ///< Examples are "CPU" and "GPU 2".
  std::vector<std::string> warnings;
  std::string printed;  ///< A PyTorch script has printed this as the main worker.
  /// The alternatives are in the order of TaskKind.
  std::variant<TrialResult, TrainingResult, ValidationResult, MergePartResult, ScriptResult, EpochEndResult,
               FinishResult>
      details;

  /// Returns a result of `task` on this host, with nothing done yet.
  static Result of(const Task& task);
  [[nodiscard]] const TrialResult& trial() const { return std::get<TrialResult>(details); }
  [[nodiscard]] const TrainingResult& training() const { return std::get<TrainingResult>(details); }
  [[nodiscard]] bool has_fault() const {
    return std::holds_alternative<TrainingResult>(details) && !training().fault.empty();
  }
};
/// The record is flat. A record without a kind, as in older work directories, is a training result.
void to_json(Json& json, const Result& result);
void from_json(const Json& json, Result& result);

}  // namespace shardtrain
