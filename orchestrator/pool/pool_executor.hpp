#pragma once

#include "lib/report/history/history_recorder.hpp"
#include "lib/run/run_round.hpp"
#include "orchestrator/pool/console.hpp"
#include "orchestrator/pool/worker_pool.hpp"

namespace shardtrain {

/// Does a run's rounds on a pool of workers, and merges with the averager.
class PoolExecutor : public Executor, private PoolClient {
 public:
  /// `run`, `recorder` and `console` must outlive the executor.
  PoolExecutor(Run& run, const LaunchConfig& launch, HistoryRecorder& recorder, Console& console);

  std::vector<Result> run(const std::vector<Task>& tasks, std::vector<SampleRange> later) override;
  MergeSummary merge(const MergeRequest& request) override;
  int take_retries() override { return std::exchange(retries_, 0); }

  WorkerPool& pool() { return pool_; }

 private:
  /// Returns nothing, with a warning, if the averager has to merge after all.
  std::optional<MergeSummary> merge_in_parts(const MergeRequest& request, int parts);
  void show(const Progress& progress);

  void on_poll(TaskKind kind, int64_t samples_done) override;
  void on_lost_task(const LostTask& lost) override;
  void on_retry(const Task& task, const FailedAttempt& attempt, int failures) override;
  [[noreturn]] void give_up(const Task& task, const FailedAttempt& attempt, int failures) override;

  Run* run_;
  HistoryRecorder* recorder_;
  Console* console_;
  WorkerPool pool_;
  int retries_ = 0;
  int64_t samples_merged_ = 0;  ///< The merge that is under way covers this many samples.
  std::optional<Stopwatch> since_status_;
};

}  // namespace shardtrain
