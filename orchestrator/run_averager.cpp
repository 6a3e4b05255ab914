#include "orchestrator/run_averager.hpp"

#include "common/error.hpp"
#include "common/host.hpp"
#include "common/process.hpp"
#include "common/text.hpp"

namespace shardtrain {

MergeSummary run_averager(const WorkDir& work, const MergeRequest& request) {
  Command command{{sibling_program("shardtrain-averager")}, work.root()};
  const auto add = [&](const std::string& flag, const std::string& value) {
    if (!value.empty()) command.words.insert(command.words.end(), {flag, value});
  };
  std::vector<std::string> samples;
  samples.reserve(request.samples.size());
  for (const int64_t count : request.samples) samples.push_back(std::to_string(count));
  add("-o", request.output);
  add("--samples", join(samples, ","));
  add("--shards", std::to_string(request.shards));
  add("--start", request.start);
  add("--lr", std::format("{}", request.outer.lr));
  add("--momentum", request.outer.momentum ? std::format("{}", *request.outer.momentum) : "auto");
  add("--outer-state", request.outer_state_in);
  add("--outer-state-out", request.outer_state_out);
  command.words.emplace_back("--json");
  if (!request.keeps_optimizer_state) command.words.emplace_back("--drop-optimizer-state");
  command.words.insert(command.words.end(), request.inputs.begin(), request.inputs.end());

  constexpr int most_kills = 10;
  CommandOutcome outcome = run_command(command);
  for (int kills = 1; outcome.status.signal != 0 && kills < most_kills; ++kills)
    outcome = run_command(command);
  if (!outcome.is_success()) throw Error("the merge in {} failed: {}", work.root().string(), outcome.words());
  return Json::parse(outcome.output);
}

}  // namespace shardtrain
