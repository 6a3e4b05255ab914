#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "lib/protocol/result.hpp"
#include "lib/protocol/task.hpp"

namespace shardtrain {

/// Decides which worker runs which task. A shard prefers the worker that had it last, whose buffers may hold
/// its samples, but waits for it only briefly.
class TaskQueue {
 public:
  struct Worker {
    std::string name;
    std::string task_id;  ///< Empty while it is idle.
    int64_t samples_done = 0;
    double seconds = 0;  ///< For which it has had its task.
    std::string host;
  };
  struct Assignment {
    std::string worker;
    Task task;
    std::vector<SampleRange> upcoming;
    bool is_backup = false;  ///< A straggler has the task as well.
  };

  /// Replaces the tasks. `later` is what the tasks after them will read.
  void reset(const std::vector<Task>& tasks, std::vector<SampleRange> later);

  /// Gives idle workers the unfinished tasks that none of `workers` has. So a task whose worker is no longer
  /// among them goes to another. Workers that are idle even then back up stragglers.
  std::vector<Assignment> assign(const std::vector<Worker>& workers);
  /// Returns false, and changes nothing, for a result that is not wanted or is not the first.
  bool complete(const Result& result);
  /// Returns how many failures of that sort, explained or not, the task has had.
  int count_failure(const std::string& task_id, const std::string& host, bool is_unexplained);
  /// Where a task has failed, once for each time. It goes there again only if there is nowhere else.
  [[nodiscard]] const std::vector<std::string>& failed_hosts(const std::string& task_id) const {
    return entries_[positions_.at(task_id)].failed_hosts;
  }
  /// Frees the shards of a worker that is gone.
  void forget(const std::string& worker);

  /// Null unless the task is one of these, and still lacks a result.
  [[nodiscard]] const Task* find_unfinished(const std::string& task_id) const;
  [[nodiscard]] int unfinished() const { return unfinished_; }
  /// In finished tasks, and so far in those that `workers` have.
  [[nodiscard]] int64_t samples_done(const std::vector<Worker>& workers) const;
  /// In the order of the tasks.
  [[nodiscard]] std::vector<Result> results() const;

 private:
  enum class State : std::uint8_t { waiting, running, finished };
  struct Entry {
    Task task;
    State state = State::waiting;
    std::vector<std::string> failed_hosts;
    int unexplained_losses = 0;
    Result result;
  };

  [[nodiscard]] const std::string& owner(int shard) const;
  Entry* first_waiting_of(const std::string& owner_name);
  /// Notes which tasks are running, and returns the idle workers.
  std::vector<const Worker*> find_idle_workers(const std::vector<Worker>& workers);
  Entry* choose_for(const Worker& worker, const std::vector<Worker>& workers, bool takes_any);
  Entry* take_over(const Worker& taker, const std::vector<Worker>& workers,
                   const std::function<bool(const Entry&)>& suits);
  [[nodiscard]] std::vector<const Task*> stragglers(const std::vector<Worker>& workers) const;
  [[nodiscard]] std::vector<SampleRange> upcoming_for(const std::string& worker);

  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> positions_;  ///< By task id.
  std::vector<SampleRange> later_;
  std::vector<std::string> owners_;         ///< By shard; empty for none.
  std::map<std::string, int> late_rounds_;  ///< By worker: how many in a row it has kept others waiting.
  std::set<std::string> late_now_;
  int unfinished_ = 0;
  int64_t finished_samples_ = 0;
};

}  // namespace shardtrain
