#pragma once

#include "orchestrator/dtrain/dtrain_run.hpp"
#include "orchestrator/pool/worker_pool.hpp"

namespace shardtrain {

/// Returns the settings of the pool's jobs. Each job trains one shard, whose script has the setup and the
/// prefix.
LaunchConfig pool_launch(LaunchConfig launch);
/// Returns the most workers that run at one time.
int most_workers(const LaunchConfig& launch, int shards);

/// Trains a dtrain run's shards as script tasks on a pool of workers.
class ShardTrainer : private PoolClient {
 public:
  /// `run` must outlive the trainer.
  explicit ShardTrainer(DtrainRun& run);

  /// Returns when the run has accepted the weights of all `shards`, and throws if one is out of retries.
  void train(const std::vector<int>& shards);
  void shut_down() { pool_.jobs().shut_down(); }

 private:
  void on_poll(TaskKind kind, int64_t samples_done) override;
  void accept(const Task& task, const Result& result) override;
  void on_lost_task(const LostTask& lost) override;
  void on_retry(const Task& task, const FailedAttempt& attempt, int failures) override;
  [[noreturn]] void give_up(const Task& task, const FailedAttempt& attempt, int failures) override;

  DtrainRun* run_;
  WorkerPool pool_;
  Json posted_status_;
};

}  // namespace shardtrain
