#include "orchestrator/pool/run_averager.hpp"

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/process.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {

MergeSummary run_averager(const WorkDir& work, const MergeRequest& request, double timeout) {
  Command command{
      .words = {sibling_program("shardtrain-averager")}, .directory = work.root(), .prints_progress = true};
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
  command.words.insert(command.words.end(), {"--json", "--progress"});
  if (request.outer.orthogonalize == true) command.words.emplace_back("--orthogonalize");
  if (!request.keeps_optimizer_state) command.words.emplace_back("--drop-optimizer-state");
  command.words.insert(command.words.end(), request.inputs.begin(), request.inputs.end());

  constexpr int most_attempts = 10;
  const std::string hang =
      "the averager has shown no progress for launch.worker_timeout, " + describe_seconds(timeout);
  for (int attempt = 1;; ++attempt) {
    const CommandOutcome outcome = run_command(command, Seconds(timeout));
    if (outcome.is_success()) return Json::parse(outcome.output);
    if ((outcome.status.signal == 0 && !outcome.timed_out) || attempt == most_attempts)
      throw Error("the merge in {} failed: {}", work.root().string(),
                  outcome.timed_out ? hang : outcome.words());
    if (outcome.timed_out) log_warning(hang + "; merging again");
  }
}

}  // namespace shardtrain
