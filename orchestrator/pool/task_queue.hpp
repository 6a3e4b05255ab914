#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lib/protocol/result.hpp"
#include "lib/protocol/task.hpp"

namespace shardtrain {

/// Decides which worker runs which task. A shard prefers its last worker, whose buffers may hold the shard's
/// samples, but waits for that worker only briefly.
class TaskQueue {
 public:
  struct Worker {
    std::string name;
    std::string task_id;  ///< The id is empty while the worker is idle.
    int64_t samples_done = 0;
    double seconds = 0;  ///< The worker has had its task for this long.
    std::string host;
    double report_age = 0;  ///< `samples_done` is this many seconds old.
    double pace = 0;        ///< The worker trains this many samples a second, or 0 if that is not known.
    double seconds_to_load = 0;
    std::optional<int64_t> stop_at;
    bool is_writing = false;  ///< The outcome of the worker's last task is not on disk yet.
  };
  struct Assignment {
    std::string worker;
    Task task;
    std::vector<SampleRange> upcoming;
    bool is_backup = false;    ///< A straggler has the task as well.
    int64_t samples_done = 0;  ///< The task has been handed over after this many samples.
  };

  /// Replaces the tasks. `later` is what the tasks after them will read.
  void reset(const std::vector<Task>& tasks, std::vector<SampleRange> later);
  /// Adds tasks that are not due yet. They go to workers once no other task waits, and do not count as
  /// unfinished.
  void add_ahead(const std::vector<Task>& tasks, std::vector<SampleRange> later);
  [[nodiscard]] bool is_ahead(const std::string& task_id) const;
  [[nodiscard]] bool has_gone_ahead(const std::string& worker) const { return gone_ahead_.contains(worker); }

  /// Gives idle workers the unfinished tasks that none of `workers` has, which includes the tasks of lost
  /// workers. Workers that are still idle run backup copies of stragglers' tasks.
  std::vector<Assignment> assign(const std::vector<Worker>& workers);
  /// Returns the workers that should hand over their task within `horizon` seconds, so that the round ends
  /// sooner. Each comes with the number of the task's samples that should be done by then.
  [[nodiscard]] std::map<std::string, int64_t> plan_stops(const std::vector<Worker>& workers,
                                                          double horizon) const;
  void note_hand_over(const std::string& task_id, int64_t samples_done);
  /// Returns false, and changes nothing, for a result that is not wanted or is not the first.
  bool complete(const Result& result);
  /// Counts a failure, and returns the task's total. Explained and unexplained failures are counted apart.
  int count_failure(const std::string& task_id, const std::string& host, bool is_unexplained);
  /// Returns the host of each failure of a task. The task returns to those hosts only if there are no others.
  [[nodiscard]] const std::vector<std::string>& failed_hosts(const std::string& task_id) const {
    return entries_[positions_.at(task_id)].failed_hosts;
  }
  /// Returns the part of a split merge that the worker keeps from round to round, if one of `parts` is free.
  std::optional<int> part_of(const std::string& worker, int parts);
  /// Frees the shards and the part of a worker that is gone.
  void forget(const std::string& worker);

  /// Returns null unless the task is in the queue and still lacks a result.
  [[nodiscard]] const Task* find_unfinished(const std::string& task_id) const;
  [[nodiscard]] int unfinished() const { return unfinished_; }
  /// Returns how many jobs of one task each are needed, the next round's tasks included.
  [[nodiscard]] int jobs_needed() const;
  /// Returns how many tasks found no worker in the last assign().
  [[nodiscard]] int64_t waiting() const;
  /// Returns the samples of finished tasks, plus the progress of the tasks that `workers` are running.
  [[nodiscard]] int64_t samples_done(const std::vector<Worker>& workers) const;
  /// Returns the results in the order of the tasks.
  [[nodiscard]] std::vector<Result> results() const;

 private:
  enum class State : std::uint8_t { waiting, running, finished };
  struct Entry {
    Task task;
    State state = State::waiting;
    std::vector<std::string> failed_hosts;
    int unexplained_losses = 0;
    Result result;
    int64_t samples_done = 0;  ///< The last hand-over came after this many.
    int hand_overs = 0;

    /// A task that has failed stays away from some hosts. The limit bounds what wrong forecasts can cost.
    [[nodiscard]] bool may_move() const {
      constexpr int most_hand_overs = 6;
      return task.can_pause && !task.joint && failed_hosts.empty() && hand_overs < most_hand_overs;
    }

    [[nodiscard]] double samples_left(int64_t done) const {
      return static_cast<double>(task.samples.positions.size() - done);
    }
  };

  [[nodiscard]] const std::string& owner(int shard) const;
  [[nodiscard]] const std::string& owner(const Task& task) const;
  Entry* first_waiting_of(const std::string& owner_name);
  /// Notes which tasks are running, and returns the idle workers.
  std::vector<const Worker*> find_idle_workers(const std::vector<Worker>& workers);
  /// Gives idle workers those of `entries` that have not been begun.
  void assign_whole(std::span<Entry> entries, const std::vector<Worker>& workers,
                    std::vector<const Worker*>& idle, std::vector<Assignment>& assignments);
  Entry* choose_for(const Worker& worker, std::span<Entry> entries, const std::vector<Worker>& workers,
                    bool takes_any);
  /// Gives the rests of split tasks to the fastest idle workers, unless a busy one would finish them sooner.
  void assign_rests(const std::vector<Worker>& workers, std::vector<const Worker*>& idle,
                    std::vector<Assignment>& assignments);
  /// Returns the seconds until the worker is idle, or nothing if its pace is not known.
  [[nodiscard]] std::optional<double> seconds_left(const Worker& worker) const;
  Entry* take_over(const Worker& taker, std::span<Entry> entries, const std::vector<Worker>& workers,
                   const std::function<bool(const Entry&)>& suits);
  [[nodiscard]] std::vector<const Task*> stragglers(const std::vector<Worker>& workers) const;
  [[nodiscard]] std::vector<SampleRange> upcoming_for(const std::string& worker);

  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> positions_;  ///< Each task id maps to its index in entries_.
  std::vector<SampleRange> later_;
  std::vector<std::string> owners_;  ///< Each shard has its worker's name, or "" for none.
  std::vector<std::string> part_owners_;
  std::map<std::string, int> late_rounds_;  ///< Each worker has made others wait this many rounds in a row.
  std::set<std::string> late_now_;
  std::set<std::string> gone_ahead_;  ///< These workers have had a task that is still not due.
  std::size_t awaited_ = 0;           ///< The entries after this many are ahead.
  int unfinished_ = 0;
  int64_t finished_samples_ = 0;
};

}  // namespace shardtrain
