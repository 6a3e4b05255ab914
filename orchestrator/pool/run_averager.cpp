#include "orchestrator/pool/run_averager.hpp"

#include <algorithm>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

/// Without inputs, the averager is told of them on its standard input.
Command command_for(const WorkDir& work, const MergeRequest& request) {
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
  if (request.ends_epoch) command.words.emplace_back("--ends-epoch");
  if (request.refers_to_unchanged) command.words.emplace_back("--refer-to-unchanged");
  if (request.inputs.empty()) add("--arrivals", "/dev/stdin");
  command.words.insert(command.words.end(), request.inputs.begin(), request.inputs.end());
  return command;
}

}  // namespace

EarlyAverager::EarlyAverager(const WorkDir& work, const MergeRequest& request, double timeout)
    : request_(request.with_first_inputs(0)), command_(command_for(work, request_), Seconds(timeout)) {}

void EarlyAverager::add(const std::string& input, int64_t samples) {
  request_.inputs.push_back(input);
  request_.samples.push_back(samples);
  command_.add_input(std::format("{} {}\n", samples, input));
}

std::optional<CommandOutcome> EarlyAverager::finish(const MergeRequest& request) {
  if (!request.extends(request_)) return std::nullopt;
  for (std::size_t i = request_.inputs.size(); i < request.inputs.size(); ++i)
    add(request.inputs[i], request.samples[i]);
  command_.add_input("\n");
  return command_.finish(throw_if_interrupted);
}

MergeSummary run_averager(const WorkDir& work, const MergeRequest& request, double timeout,
                          std::unique_ptr<EarlyAverager> early) {
  constexpr int most_attempts = 10;
  const std::string hang =
      "the averager has shown no progress for launch.worker_timeout, " + describe_seconds(timeout);
  if (const auto outcome = early ? early->finish(request) : std::nullopt) {
    if (outcome->is_success()) return Json::parse(outcome->output);
    if (outcome->timed_out) log_warning(hang + "; merging again");
  }
  early.reset();
  for (int attempt = 1;; ++attempt) {
    const CommandOutcome outcome = run_command(command_for(work, request), Seconds(timeout));
    if (outcome.is_success()) return Json::parse(outcome.output);
    if ((outcome.status.signal == 0 && !outcome.timed_out) || attempt == most_attempts)
      throw Error("the merge in {} failed: {}", work.root().string(),
                  outcome.timed_out ? hang : outcome.words());
    if (outcome.timed_out) log_warning(hang + "; merging again");
  }
}

}  // namespace shardtrain
