#include <boost/program_options/value_semantic.hpp>
#include <iostream>

#include "lib/base/interrupt.hpp"
#include "lib/base/text.hpp"
#include "lib/launch/run_queue.hpp"
#include "lib/protocol/mailbox.hpp"
#include "lib/protocol/messages.hpp"
#include "lib/run/claim.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view cancel_usage =
    R"(Ends a run's orchestrator and jobs, and no others. The run can be resumed.

Example:
  orchestrate cancel -w work
)";

/// Posts a cancel request in the work directory, which reaches any host. Returns the holder if it has not
/// confirmed its exit.
std::optional<ClaimHolder> stop_orchestrator(const WorkDir& work) {
  constexpr Seconds heartbeats{6};
  constexpr double patience = 90;
  std::optional<ClaimHolder> holder = possible_holder(work);
  if (!holder) return std::nullopt;
  // The request stays until it is answered, in case the orchestrator has only stalled.
  Mailbox reports(work.reports());
  reports.post(cancel_author, holder->claim, {{"claim", holder->claim}});
  const auto still_runs = [&] { return work.last_claim() == holder->claim && live_holder(work, heartbeats); };
  for (const Stopwatch waited; still_runs(); sleep_interruptibly(polling_pause(waited, Seconds(1)))) {
    if (waited.seconds() > patience) return holder;
  }
  if (work.last_claim() == holder->claim && possible_holder(work)) return holder;
  reports.remove(cancel_author);
  std::cout << std::format("stopped the orchestrator, process {} on {}, and its workers\n", holder->pid,
                           holder->host);
  return std::nullopt;
}

}  // namespace

void cancel_command(const Arguments& arguments) {
  std::string directory = "work";
  po::options_description options("Options", 110);
  options.add_options()("work-dir,w", po::value(&directory)->value_name("DIR"), "the run (default: work)");
  if (!parse_arguments(arguments, cancel_usage, options)) return;

  const WorkDir work = open_any_run(directory);
  // The orchestrator is stopped first, because it would replace cancelled jobs.
  const std::optional<ClaimHolder> survivor = stop_orchestrator(work);
  if (const auto queue = RunQueue::recorded_in(work)) {
    const int cancelled = queue->cancel_all([](const QueueEntry&) { return true; });
    std::cout << std::format("cancelled {} that {} still in the queue\n", counted(cancelled, "job"),
                             cancelled == 1 ? "was" : "were");
  }
  if (survivor && live_holder(work, Seconds(6)))
    throw Error("process {} on {} does not answer; end it there", survivor->pid, survivor->host);
  if (survivor && possible_holder(work)) {
    std::cout << std::format(
        "process {} on {} has not answered: it has died, or will stop as soon as it sees this request\n",
        survivor->pid, survivor->host);
    return;
  }
  std::cout << "nothing of this run is running\n";
}

}  // namespace shardtrain
