#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/plan/shard_plan.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

/// Keeps ranks from waiting forever for a failed rank. Rank 0 watches all others, and they watch rank 0,
/// through small messages beside the collectives. The methods throw RankFailure.
class RankWatchdog {
 public:
  RankWatchdog(int rank, int size);
  RankWatchdog(const RankWatchdog&) = delete;
  RankWatchdog& operator=(const RankWatchdog&) = delete;
  ~RankWatchdog();

  void set_hosts(std::vector<std::string> hosts) { hosts_ = std::move(hosts); }
  /// A timeout of 0 means no limit.
  void set_timeout(double seconds) { timeout_ = seconds; }

  /// Notes that this rank has made progress, and answers the other ranks.
  void check_in();
  /// Checks on the other ranks. Call this repeatedly during a wait, which the next check_in() ends.
  void keep_watch();
  void send_failure(Failure failure);
  /// Returns text such as "rank 3 on node17".
  [[nodiscard]] std::string label(int rank) const;

 private:
  struct Sending;

  void send(int rank, const Json& message);
  void read_messages();
  void judge();
  [[nodiscard]] Range watched() const { return rank_ == 0 ? Range{1, size_} : Range{0, 1}; }

  int rank_;
  int size_;
  std::vector<std::string> hosts_;
  double timeout_ = 0;
  int64_t progress_ = 0;
  std::list<Sending> outbox_;

  // The remaining fields describe the current wait.
  WatchClock watch_{/*longest_step=*/0.5};
  double waited_ = 0;
  bool has_asked_ = false;
  std::map<int, int64_t> answers_;  ///< Each rank that has answered maps to its progress count.
  std::map<int, int64_t> earlier_answers_;
};

}  // namespace shardtrain
