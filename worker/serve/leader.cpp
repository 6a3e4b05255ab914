#include "worker/serve/leader.hpp"

#include "lib/base/error.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "lib/config/launch_config.hpp"

namespace shardtrain {
namespace {

struct RankOrder {
  std::string work;
  RankTerms terms;
  Task task;
  std::vector<SampleRange> upcoming;
  std::string output;
};
SHARDTRAIN_RECORD(RankOrder, work, terms, task, upcoming, output)

Result add_up(const std::vector<Json>& parts) {
  Result whole = parts.front();
  whole.parts = {whole.tally};
  std::set<std::string> hosts{whole.host};
  for (const Result part : std::span(parts).subspan(1)) {
    whole.parts.push_back(part.tally);
    whole.tally += part.tally;
    whole.shard_states.insert(whole.shard_states.end(), part.shard_states.begin(), part.shard_states.end());
    hosts.insert(part.host);
  }
  whole.device = std::format("{} on the {}s of {}", counted(std::ssize(parts), "rank"),
                             whole.gpus > 0 ? "GPU" : "CPU", list_some({hosts.begin(), hosts.end()}));
  return whole;
}

void do_part(ProcessGroup& group, const RankOrder& order, std::optional<TaskRunner>& runner) {
  try {
    const Task& task = order.task;
    const WorkDir work = WorkDir::planned(order.work);
    work.await_inputs(task, order.terms.file_grace);
    if (!runner) runner.emplace(work, group.rank_on_host(), group);
    group.gather_outcomes(runner->run(task, order.upcoming, order.output, [&](int64_t) {
      group.watchdog().check_in();
      return false;
    }));
  } catch (const std::exception& error) {
    // Rank 0 tells the user, and then ends all ranks.
    group.watchdog().send_failure(Failure::of(error));
    try {
      for (group.watchdog().check_in();; sleep_interruptibly(Seconds(0.01))) group.watchdog().keep_watch();
    } catch (const RankFailure& trouble) {
      throw Error("rank {}: {}; then {}", group.rank(), error.what(), trouble.failure.message);
    }
  }
}

}  // namespace

Leader::Leader(ProcessGroup& group, const WorkDir& work, RankTerms terms, int slot)
    : group_(&group), work_(work.root()), terms_(terms), runner_(work, slot, group) {
  group.watchdog().set_timeout(terms.timeout);
}

Result Leader::run(const Task& task, const std::vector<SampleRange>& upcoming, const std::string& output,
                   const OnProgress& on_progress) {
  if (!task.joint)
    return retry_transient_io([&] { return runner_.run(task, upcoming, output, on_progress); },
                              terms_.file_grace);
  if (const int ranks = task.samples.stream.shards; ranks != group_->size()) {
    throw InputError("epoch {} has begun on {}, and needs as many to end, as in `mpirun -n {}`; found {}",
                     task.samples.stream.epoch + 1, counted(ranks, "rank"), ranks, group_->size());
  }
  try {
    group_->pass_order(RankOrder{work_, terms_, task, upcoming, output});
    const Result own = runner_.run(task, upcoming, output, [&](int64_t done) {
      group_->watchdog().check_in();
      return on_progress(done * group_->size());
    });
    return add_up(group_->gather_outcomes(own));
  } catch (const RankFailure& trouble) {
    trouble.failure.raise();
  } catch (const std::exception& error) {
    if (group_->size() == 1) throw;
    const Failure failure = Failure::of(error);
    Failure{failure.kind, group_->watchdog().label(0) + ": " + failure.message}.raise();
  }
}

void follow(ProcessGroup& group) {
  catch_warnings();                                              // which rank 0 acts on
  group.watchdog().set_timeout(LaunchConfig{}.startup_timeout);  // only rank 0 has read the config
  std::optional<TaskRunner> runner;
  try {
    for (Json passed = group.pass_order(); !passed.is_null(); passed = group.pass_order()) {
      const RankOrder order = passed;
      group.watchdog().set_timeout(order.terms.timeout);
      do_part(group, order, runner);
      if (order.terms.is_served) group.watchdog().set_timeout(0);
    }
  } catch (const RankFailure& trouble) {
    throw Error("rank {}: {}", group.rank(), trouble.failure.message);
  }
}

}  // namespace shardtrain
