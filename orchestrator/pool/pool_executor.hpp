#pragma once

#include "lib/report/history/history_recorder.hpp"
#include "lib/run/run_round.hpp"
#include "orchestrator/pool/console.hpp"
#include "orchestrator/pool/run_averager.hpp"
#include "orchestrator/pool/worker_pool.hpp"

namespace shardtrain {

/// Does a run's rounds on a pool of workers, and merges with the averager.
class PoolExecutor : public Executor, private PoolClient {
 public:
  /// `run`, `recorder` and `console` must outlive the executor.
  PoolExecutor(Run& run, const LaunchConfig& launch, HistoryRecorder& recorder, Console& console);

  std::vector<Result> run(const std::vector<Task>& tasks, std::vector<SampleRange> later) override;
  void expect_merge(const MergeRequest& request) override;
  void expect_tasks(const ExpectedTasks& expected) override;
  [[nodiscard]] bool has_begun(const std::string& task_id) const override { return pool_.is_ahead(task_id); }
  MergeSummary merge(const MergeRequest& request) override;
  int take_retries() override { return std::exchange(retries_, 0); }

  WorkerPool& pool() { return pool_; }

 private:
  /// Returns nothing, with a warning, if the averager has to merge after all.
  std::optional<MergeSummary> merge_in_parts(const MergeRequest& request, int parts);
  /// Passes the results so far to an averager or to the workers, in the order of the tasks, if there are
  /// fewer workers than tasks.
  void merge_early();
  /// Lists the results so far in the first part's task file, which the workers follow.
  void announce_results();
  [[nodiscard]] int count_workers() const;
  void show(const Progress& progress);

  void on_poll(TaskKind kind, int64_t samples_done) override;
  void accept(const Task& task, const Result& result) override;
  [[nodiscard]] int early_parts() const override { return expected_merge_ ? early_parts_ : 0; }
  void on_lost_task(const LostTask& lost) override;
  void on_retry(const Task& task, const FailedAttempt& attempt, int failures) override;
  [[noreturn]] void give_up(const Task& task, const FailedAttempt& attempt, int failures) override;

  Run* run_;
  HistoryRecorder* recorder_;
  Console* console_;
  WorkerPool pool_;
  std::optional<MergeRequest> expected_merge_;
  std::map<int, Result> unmerged_;  ///< Each shard's result waits here for those of the shards before it.
  int next_shard_ = 0;
  std::unique_ptr<EarlyAverager> early_;
  int64_t last_merge_bytes_ = 0;
  int early_parts_ = 0;
  Stopwatch since_announced_;
  int retries_ = 0;
  int64_t samples_merged_ = 0;  ///< The merge that is under way covers this many samples.
  std::optional<Stopwatch> since_status_;
};

}  // namespace shardtrain
