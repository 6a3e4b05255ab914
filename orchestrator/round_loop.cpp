#include "orchestrator/round_loop.hpp"

#include <algorithm>

#include "common/host.hpp"
#include "common/text.hpp"
#include "orchestrator/local_launcher.hpp"
#include "orchestrator/run_averager.hpp"
#include "orchestrator/worker_pool.hpp"

namespace shardtrain {
namespace {

int pool_size(const LaunchConfig& launch, const Round& round, int gpus) {
  const int room = gpus > 0 ? gpus : std::max(1, allowed_cpus() / launch.threads.value_or(1));
  return std::min(launch.at_once.value_or(room), round.start().shards);
}

Commit train_round(const Run& run, const Round& round, WorkerPool& pool) {
  const Stopwatch clock;
  const std::vector<Result> trained = pool.run(round.training_tasks(), round.reads_after(TaskKind::train));
  run_averager(run.work(), round.merge_request(trained));
  const std::vector<Result> validated =
      pool.run(round.validation_tasks(), round.reads_after(TaskKind::validate));
  return round.commit(trained, validated, clock.seconds(), pool.take_retries());
}

}  // namespace

void train(Run& run, Console& console) {
  const LaunchConfig& launch = run.setup().config.launch;
  WorkerPool pool(run, std::make_unique<LocalLauncher>(run.work(), run.claim().number()), console);

  // One worker tries a step before the others start, and stays for the training.
  const Result trial = pool.run({run.trial_task()}, run.next_round().reads_after(TaskKind::trial)).front();
  run.accept_trial(trial);
  console.say(std::format("pool   {} on {}, {} each",
                          counted(pool_size(launch, run.next_round(), trial.gpus), "worker"),
                          trial.gpus > 0 ? counted(trial.gpus, "GPU") : "the CPU",
                          counted(launch.threads.value_or(1), "thread")));

  while (!run.is_finished()) {
    const Round round = run.next_round();
    pool.resize(pool_size(launch, round, trial.gpus));
    run.commit(train_round(run, round, pool));
    console.show_commit();
    if (round.ends_epoch() && launch.worker_lifetime == WorkerLifetime::epoch) pool.dismiss_all();
  }
  pool.close();
}

}  // namespace shardtrain
