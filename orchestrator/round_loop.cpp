#include "orchestrator/round_loop.hpp"

#include <algorithm>

#include "common/host.hpp"
#include "common/interrupt.hpp"
#include "common/text.hpp"
#include "orchestrator/launch/batch_launcher.hpp"
#include "orchestrator/launch/child_launcher.hpp"
#include "orchestrator/pool/worker_pool.hpp"
#include "orchestrator/run_averager.hpp"

namespace shardtrain {
namespace {

std::unique_ptr<Launcher> make_launcher(const Run& run, Console& console) {
  const LaunchConfig& launch = run.setup().config.launch;
  if (!launch.is_batch()) return std::make_unique<ChildLauncher>(run.work(), launch, run.claim().number());
  return std::make_unique<BatchLauncher>(RunQueue(run.work(), launch), run.claim().number(),
                                         std::bind_front(&Console::warn, &console));
}

Commit train_round(const Run& run, const Round& round, WorkerPool& pool) {
  const Stopwatch clock;
  const std::vector<Result> trained = pool.run(round.training_tasks(), round.reads_after(TaskKind::train));
  run_averager(run.work(), round.merge_request(trained));
  const std::vector<Result> validated =
      pool.run(round.validation_tasks(), round.reads_after(TaskKind::validate));
  return round.commit(trained, validated, clock.seconds(), pool.take_retries());
}

void train_rounds(Run& run, WorkerPool& pool, Console& console) {
  const LaunchConfig& launch = run.setup().config.launch;
  const int shards = run.next_round().start().shards;
  // On one host, a worker tries a step before the others start. A queue is too slow for that.
  if (!launch.is_local()) pool.resize(pool_size(launch, shards, /*gpus=*/0));
  const Result trial = pool.run({run.trial_task()}, run.next_round().reads_after(TaskKind::trial)).front();
  run.accept_trial(trial);
  console.say(std::format("pool   {}{} on {}, {} each", launch.is_local() ? "" : "up to ",
                          counted(pool_size(launch, shards, trial.gpus), "worker"),
                          trial.gpus > 0 ? "GPUs" : "the CPU",
                          counted(launch.threads.value_or(1), "thread")));

  while (!run.is_finished()) {
    const Round round = run.next_round();
    pool.resize(pool_size(launch, round.start().shards, trial.gpus));
    run.commit(train_round(run, round, pool));
    console.show_commit();
    if (round.ends_epoch() && launch.worker_lifetime == WorkerLifetime::epoch) pool.crew().dismiss_workers();
  }
  pool.crew().disband();
}

}  // namespace

int pool_size(const LaunchConfig& launch, int shards, int gpus) {
  const int room_here = gpus > 0 ? gpus : std::max(1, allowed_cpus() / launch.threads.value_or(1));
  return std::min({launch.at_once.value_or(launch.is_local() ? room_here : shards),
                   launch.max_jobs.value_or(shards), shards});
}

void train(Run& run, Console& console, bool has_successor) {
  WorkerPool pool(run, make_launcher(run, console), console);
  try {
    train_rounds(run, pool, console);
  } catch (const Interrupted&) {
    if (has_successor || !run.claim().is_held()) pool.crew().leave_jobs();
    throw;
  } catch (const std::exception& error) {
    console.log_only(error.what());
    if (!run.claim().is_held()) pool.crew().leave_jobs();  // they are the new holder's
    throw;
  }
}

}  // namespace shardtrain
