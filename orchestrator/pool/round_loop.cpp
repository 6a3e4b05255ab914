#include "orchestrator/pool/round_loop.hpp"

#include "lib/base/interrupt.hpp"
#include "lib/launch/make_launcher.hpp"
#include "orchestrator/pool/pool_size.hpp"
#include "orchestrator/pool/worker_pool.hpp"

namespace shardtrain {
namespace {

LaunchConfig launch_for_next_round(const Run& run) {
  return launch_for(run.setup().config, run.next_round().start().shards);
}

/// Until the run is finished, or needs a job with another number of ranks.
void train_rounds(Run& run, const LaunchConfig& launch, WorkerPool& pool, Console& console) {
  const int shards = run.next_round().start().shards;
  if (!needs_gpu_count(launch)) pool.resize(pool_size(launch, shards, /*gpus=*/0));
  const int gpus = run_trial(run, pool).gpus;
  console.say(describe_pool(launch, shards, gpus));

  while (!run.is_finished() && launch_for_next_round(run).ranks == launch.ranks) {
    pool.resize(pool_size(launch, run.next_round().start().shards, gpus));
    run_round(run, pool);
    console.show_commit();
    if (run.last_commit().ends_epoch() && launch.worker_lifetime == WorkerLifetime::epoch)
      pool.jobs().dismiss_workers();
  }
  pool.jobs().shut_down();
}

void train_on_one_pool(Run& run, Console& console, bool has_successor) {
  const LaunchConfig launch = launch_for_next_round(run);
  const auto warn = std::bind_front(&Console::warn, &console);
  WorkerPool pool(run, make_launcher(run.work(), launch, run.claim().number(), warn), console);
  try {
    train_rounds(run, launch, pool, console);
  } catch (const Interrupted&) {
    if (has_successor || !run.claim().is_held()) pool.jobs().leave_jobs();
    throw;
  } catch (const std::exception& error) {
    console.log_only(Failure::of(error).message);
    if (!run.claim().is_held()) pool.jobs().leave_jobs();  // they are the new holder's
    throw;
  }
}

void train(Run& run, Console& console, bool has_successor) {
  run.recorder().note_start();
  train_on_one_pool(run, console, has_successor);
  while (!run.is_finished()) train_on_one_pool(run, console, has_successor);
}

/// Cancels the jobs of a killed orchestrator that this one will not adopt.
void cancel_leftover_workers(const WorkDir& work, Console& console) {
  if (!work.has_array_scripts()) return;
  try {
    if (const auto queue = RunQueue::recorded_in(work))
      queue->cancel_all([](const QueueEntry& entry) { return entry.index > 0; });
    work.remove_worker_scripts();
  } catch (const Error& error) {
    console.warn(std::format("an earlier start may have left jobs in the queue: {}", error.what()));
  }
}

}  // namespace

void run_on_pool(Run& run, const std::string& output, bool has_successor) {
  Console console(run);
  console.tell_start();
  if (!run.has_work() || !run.setup().config.launch.is_batch()) cancel_leftover_workers(run.work(), console);
  try {
    if (run.has_work()) train(run, console, has_successor);
  } catch (const std::exception& error) {
    run.claim().require_held();  // Whatever has failed, a lost claim is the cause to name.
    run.record_failure(error);
    throw;
  }
  run.export_model_to(output);
  console.tell_outcome();
}

}  // namespace shardtrain
