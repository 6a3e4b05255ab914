#include "orchestrator/round_loop.hpp"

#include <algorithm>

#include "common/host.hpp"
#include "common/interrupt.hpp"
#include "common/text.hpp"
#include "orchestrator/launch/batch_launcher.hpp"
#include "orchestrator/launch/child_launcher.hpp"
#include "orchestrator/pool/worker_pool.hpp"

namespace shardtrain {
namespace {

std::unique_ptr<Launcher> make_launcher(const Run& run, const LaunchConfig& launch, Console& console) {
  if (!launch.is_batch()) return std::make_unique<ChildLauncher>(run.work(), launch, run.claim().number());
  return std::make_unique<BatchLauncher>(RunQueue(run.work(), launch), run.claim().number(),
                                         std::bind_front(&Console::warn, &console));
}

LaunchConfig launch_for_next_round(const Run& run) {
  return launch_for(run.setup().config, run.next_round().start().shards);
}

std::string describe_pool(const LaunchConfig& launch, int shards, int gpus) {
  const std::string size = launch.ranks > 0 ? counted(launch.ranks, "MPI rank")
                                            : (launch.is_local() ? "" : "up to ") +
                                                  counted(pool_size(launch, shards, gpus), "worker");
  return std::format("pool   {} on {}, {} each", size, gpus > 0 ? "GPUs" : "the CPU",
                     counted(launch.threads.value_or(1), "thread"));
}

/// Whether the pool's size waits for the trial step, which tells how many GPUs this host has.
bool needs_gpu_count(const LaunchConfig& launch) {
  const bool may_have_gpus = launch.runs_command || (launch.device != "cpu" && fs::exists("/dev/nvidiactl"));
  return launch.is_local() && may_have_gpus;
}

/// Until the run is finished, or needs a job with another number of ranks.
void train_rounds(Run& run, const LaunchConfig& launch, WorkerPool& pool, Console& console) {
  const int shards = run.next_round().start().shards;
  if (!needs_gpu_count(launch)) pool.resize(pool_size(launch, shards, /*gpus=*/0));
  const int gpus = play_trial(run, pool).gpus;
  console.say(describe_pool(launch, shards, gpus));

  while (!run.is_finished() && launch_for_next_round(run).ranks == launch.ranks) {
    pool.resize(pool_size(launch, run.next_round().start().shards, gpus));
    play_round(run, pool);
    console.show_commit();
    if (run.last_commit().ends_epoch() && launch.worker_lifetime == WorkerLifetime::epoch)
      pool.crew().dismiss_workers();
  }
  pool.crew().disband();
}

void train_on_one_pool(Run& run, Console& console, bool has_successor) {
  const LaunchConfig launch = launch_for_next_round(run);
  WorkerPool pool(run, make_launcher(run, launch, console), console);
  try {
    train_rounds(run, launch, pool, console);
  } catch (const Interrupted&) {
    if (has_successor || !run.claim().is_held()) pool.crew().leave_jobs();
    throw;
  } catch (const std::exception& error) {
    console.log_only(Failure::of(error).message);
    if (!run.claim().is_held()) pool.crew().leave_jobs();  // they are the new holder's
    throw;
  }
}

}  // namespace

LaunchConfig launch_for(const Config& config, int shards) {
  LaunchConfig launch = config.launch;
  launch.ranks = config.merge.uses_mpi() ? shards : 0;
  return launch;
}

int pool_size(const LaunchConfig& launch, int shards, int gpus) {
  if (launch.ranks > 0) return 1;
  const int room_here = gpus > 0 ? gpus : std::max(1, allowed_cpus() / launch.threads.value_or(1));
  return std::min({launch.at_once.value_or(launch.is_local() ? room_here : shards),
                   launch.max_jobs.value_or(shards), shards});
}

void train(Run& run, Console& console, bool has_successor) {
  run.chronicle().note_start();
  train_on_one_pool(run, console, has_successor);
  while (!run.is_finished()) train_on_one_pool(run, console, has_successor);
}

}  // namespace shardtrain
