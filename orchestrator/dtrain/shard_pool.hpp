#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "lib/launch/launcher.hpp"
#include "lib/protocol/mailbox.hpp"
#include "orchestrator/dtrain/attempt.hpp"
#include "orchestrator/dtrain/dtrain_run.hpp"
#include "orchestrator/pool/host_health.hpp"

namespace shardtrain {

/// Gives each shard a job as soon as there is room for one, and tries again where that fails. All attempts at
/// a shard write the same file, so the next starts only when the worker of the last has ended.
class ShardPool {
 public:
  /// `run` must outlive the pool. Destroying the pool ends its jobs.
  explicit ShardPool(DtrainRun& run);

  /// Returns when the run has accepted the weights of all `shards`, and throws if one is out of retries.
  void train(const std::vector<int>& shards);
  /// Gives the last jobs a moment to leave by themselves, so that their scheduler records them as completed.
  void drain();

 private:
  struct Attempt {
    int shard = 0;
    JobStatus status;
    std::optional<AttemptReport> report;
    std::optional<Stopwatch> overdue;  ///< Since its report or its weights should have been visible.
  };

  void start_attempts();
  /// Gives each of `jobs` the next waiting shard.
  void assign(const std::vector<std::string>& jobs);
  void poll_events();
  /// Each returns whether the attempt is over.
  bool judge(Attempt& attempt);
  bool judge_weights(Attempt& attempt, int64_t bytes);
  bool judge_end(Attempt& attempt);
  /// Whether to go on waiting for a file that another host has written.
  bool may_yet_appear(Attempt& attempt) const;
  void fail(const Attempt& attempt, const std::string& cause);
  void queue_again(const Attempt& attempt);
  void post_status();
  [[nodiscard]] std::string label(const Attempt& attempt) const;

  DtrainRun* run_;
  LaunchConfig launch_;
  Mailbox reports_;
  std::unique_ptr<Launcher> launcher_;
  std::deque<int> waiting_;
  std::map<std::string, Attempt> attempts_;  ///< By job.
  std::set<std::string> leaving_;            ///< Jobs whose attempt is over, but that have not ended yet.
  std::map<int, int> failures_;              ///< By shard, in this epoch.
  HostHealth hosts_;
  Json posted_status_;
};

/// The most workers that run at one time.
int most_workers(const LaunchConfig& launch, int shards);

}  // namespace shardtrain
