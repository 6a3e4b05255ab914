#include "lib/protocol/result.hpp"

#include "lib/base/host.hpp"

namespace shardtrain {
namespace {

decltype(Result::details) details_for(TaskKind kind) {
  using Details = decltype(Result::details);
  return std::array<Details, std::variant_size_v<Details>>{
      TrialResult{},  TrainingResult{}, ValidationResult{}, MergePartResult{},
      ScriptResult{}, EpochEndResult{}, FinishResult{}}
      .at(static_cast<std::size_t>(kind));
}

}  // namespace

SHARDTRAIN_RECORD(TrialResult, data_fingerprint, statistics, libtorch, gpus, script_facts)
SHARDTRAIN_RECORD(TrainingResult, fault, end_step, outer_state, shard_states)
SHARDTRAIN_RECORD(ScriptResult, output)
SHARDTRAIN_RECORD(EpochEndResult, stops)

Result Result::of(const Task& task) {
  return {
      .task_id = task.id(), .shard = task.shard(), .host = node_name(), .details = details_for(task.kind)};
}

void to_json(Json& json, const Result& result) {
  json = {{"kind", static_cast<TaskKind>(result.details.index())},
          {"task_id", result.task_id},
          {"shard", result.shard},
          {"tally", result.tally},
          {"parts", result.parts},
          {"weights", result.weights},
          {"host", result.host},
          {"device", result.device},
          {"warnings", result.warnings},
          {"printed", result.printed}};
  std::visit(
      [&]<class Details>(const Details& details) {
        if constexpr (!std::is_empty_v<Details>) json.update(Json(details));
      },
      result.details);
}

void from_json(const Json& json, Result& result) {
  result = {json.at("task_id"),        json.at("shard"),
            json.at("tally"),          json.at("parts"),
            json.at("weights"),        json.at("host"),
            json.at("device"),         json.value("warnings", Json::array()),
            json.value("printed", ""), details_for(json.value("kind", TaskKind::train))};
  std::visit(
      [&]<class Details>(Details& details) {
        if constexpr (!std::is_empty_v<Details>) json.get_to(details);
      },
      result.details);
}

}  // namespace shardtrain
