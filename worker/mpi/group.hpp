#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "worker/mpi/rank_watchdog.hpp"

namespace shardtrain {

/// How many copies of this program a launcher says it has started, if it was started by one.
std::optional<int> launched_copies();

/// The processes that train together, and the only user of MPI besides its RankWatchdog. No method waits for
/// a rank that has failed or is silent: it throws RankFailure. Memory that was lent to a method which has
/// thrown must stay until leave().
class ProcessGroup {
 public:
  /// One process, without MPI.
  ProcessGroup();
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup();

  /// Starts MPI. Throws an InputError if that joins fewer than `copies` processes.
  void connect(int copies);
  /// Ends MPI: in good order between tasks, and otherwise by ending all ranks with `status`.
  void leave(int status);

  [[nodiscard]] bool is_connected() const { return is_connected_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int rank_on_host() const { return rank_on_host_; }
  /// On rank 0: its share of the CPUs that it may use.
  [[nodiscard]] int cpus() const { return cpus_; }
  RankWatchdog& watchdog() { return *watchdog_; }

  /// Rank 0 begins a task with this. The others get the order, or null when rank 0 leaves.
  Json pass_order(const Json& order = {});
  /// Ends a task: gives rank 0 every rank's outcome.
  std::vector<Json> gather_outcomes(const Json& outcome);
  /// Shows rank 0 every rank's bytes, in rank order.
  void collect(std::string bytes, const std::function<void(std::string_view)>& take);
  /// Rank 0's `opinion`.
  bool agree(bool opinion);

  /// Begins to sum `values` over the ranks, in place. All must begin their sums in the same order.
  void begin_sum(std::span<float> values);
  /// Whether MPI can send from a GPU's memory and receive into it. Only the next two methods may be given
  /// such memory, as Open MPI's non-blocking collectives take none.
  [[nodiscard]] bool reaches_gpus() const;
  // Messages between two ranks are matched in the order in which they were begun.
  void begin_send(std::span<const float> values, int rank);
  void begin_receive(std::span<float> values, int rank);
  /// Lets what has been begun get on, without waiting.
  void advance();
  void finish() { wait(/*is_idle=*/false); }

  // These cut their arguments into size() equal slices, of a multiple of 8 bytes.

  /// Rank r gets slice r of every rank's `whole`, in rank order.
  void deal_slices(std::span<const std::byte> whole, std::span<std::byte> dealt);
  /// Every rank gets slice r of `whole` from rank r.
  void share_slices(std::span<std::byte> whole);

 private:
  struct Requests;

  void wait(bool is_idle);
  /// Moves text_ from one rank to another; both call it.
  void transfer(int peer, bool sends);

  bool is_connected_ = false;
  bool is_between_tasks_ = true;
  bool has_parted_ = false;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  int cpus_ = 1;
  std::unique_ptr<RankWatchdog> watchdog_;
  std::unique_ptr<Requests> requests_;
  // Lent to MPI, and so not on the stack:
  int64_t number_ = 0;
  std::string text_;
};

}  // namespace shardtrain
