#include "orchestrator/pool/round_loop.hpp"

#include "lib/base/interrupt.hpp"
#include "lib/launch/run_queue.hpp"
#include "lib/report/run_log.hpp"
#include "orchestrator/pool/pool_executor.hpp"
#include "orchestrator/pool/pool_size.hpp"

namespace shardtrain {
namespace {

LaunchConfig launch_for_next_round(const Run& run) {
  return launch_for(run.setup().config, run.next_round().start().shards);
}

/// Trains rounds until the run ends or its rank count changes.
void train_rounds(Run& run, const LaunchConfig& launch, PoolExecutor& executor) {
  WorkerPool& pool = executor.pool();
  const int shards = run.next_round().start().shards;
  if (!needs_gpu_count(launch) && !run.is_finished()) pool.resize(pool_size(launch, shards, /*gpus=*/0));
  const int gpus = run_trial(run, executor).gpus;
  log_info(describe_pool(launch, shards, gpus));
  while (!run.is_finished() && launch_for_next_round(run).ranks == launch.ranks) {
    pool.resize(pool_size(launch, run.next_round().start().shards, gpus));
    run_round(run, executor);
    if (run.last_commit().ends_epoch() && launch.worker_lifetime == WorkerLifetime::epoch)
      pool.jobs().dismiss_older_workers(run.last_commit().round + 1);
  }
  pool.dismiss_workers_ahead();
  if (run.setup().config.script() != nullptr) pool.resize(1);
  finish_script(run, executor);
  pool.jobs().shut_down();
}

void train_on_one_pool(Run& run, HistoryRecorder& recorder, Console& console, bool has_successor) {
  const LaunchConfig launch = launch_for_next_round(run);
  PoolExecutor executor(run, launch, recorder, console);
  try {
    train_rounds(run, launch, executor);
  } catch (const Interrupted&) {
    if (has_successor) executor.pool().jobs().leave_jobs();
    throw;
  }
}

void train(Run& run, HistoryRecorder& recorder, Console& console, bool has_successor) {
  recorder.note_start();
  train_on_one_pool(run, recorder, console, has_successor);
  while (!run.is_finished()) train_on_one_pool(run, recorder, console, has_successor);
}

}  // namespace

void run_on_pool(Run& run, const std::string& output, bool has_successor) {
  HistoryRecorder recorder(run);
  Console console(run);
  // The status line shows the last merge's loss, so a terminal needs no line for each merge.
  RunLog run_log(run, console.can_redraw() ? LogLevel::debug : LogLevel::info);
  if (!run.has_work() || !run.setup().config.launch.is_batch()) cancel_leftover_workers(run.work());
  try {
    if (run.has_work()) train(run, recorder, console, has_successor);
  } catch (const std::exception& error) {
    run.claim().require_held();  // Whatever has failed, a lost claim is the cause to name.
    run.record_failure(error);
    throw;
  }
  run.export_model_to(output);
  run_log.log_outcome(recorder.history());
}

}  // namespace shardtrain
