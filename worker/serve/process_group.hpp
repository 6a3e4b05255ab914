#pragma once

#include <functional>
#include <memory>
#include <span>

#include "lib/base/failure.hpp"

namespace shardtrain {

/// Another rank has failed or is silent. The message names the rank.
struct RankFailure {
  Failure failure;
};

/// Memory that a transfer uses. The group shares in its ownership until the transfer has ended, so that an
/// exception cannot free it while MPI still writes there.
template <class T>
struct LentBuffer {
  std::span<T> values;
  std::shared_ptr<const void> owner;
};

/// The processes that train together; this is all that the worker sees of MPI. The class itself is a group of
/// one process, and worker/mpi/ derives the group of several. A method that would wait for a failed or silent
/// rank throws RankFailure instead.
class ProcessGroup {
 public:
  ProcessGroup() = default;
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  virtual ~ProcessGroup() = default;

  /// Starts MPI. Throws an InputError if that joins fewer than `copies` processes.
  virtual void connect(int /*copies*/) {}
  /// Ends MPI cleanly between tasks, and otherwise aborts all ranks with `status`.
  virtual void leave(int /*status*/) {}

  [[nodiscard]] bool is_connected() const { return is_connected_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int rank_on_host() const { return rank_on_host_; }
  /// Returns rank 0's share of the CPUs that it may use.
  [[nodiscard]] int cpus() const { return cpus_; }

  /// Sets how long a rank may be silent. A timeout of 0 means no limit.
  virtual void set_timeout(double /*seconds*/) {}
  /// Notes that this rank has made progress, and answers the other ranks' progress queries.
  virtual void check_in() {}
  /// Sends rank 0 a failure of this rank, and waits to be ended.
  virtual void report_failure(const Failure& /*failure*/) {}

  /// Broadcasts rank 0's order, which begins a task. The other ranks get null when rank 0 leaves.
  virtual Json pass_order(const Json& order) { return order; }
  /// Ends a task by giving rank 0 every rank's outcome.
  virtual std::vector<Json> gather_outcomes(const Json& outcome) { return std::vector<Json>(1, outcome); }
  /// Calls `use` on rank 0 with every rank's bytes, in rank order.
  virtual void collect(std::string_view bytes, const std::function<void(std::string_view)>& use) {
    use(bytes);
  }
  /// Returns rank 0's `opinion`.
  virtual bool agree(bool opinion) { return opinion; }

  /// Begins to sum the values over the ranks, in place. All ranks must begin their sums in the same order.
  virtual void begin_sum(const LentBuffer<float>& /*buffer*/) {}
  /// Returns whether MPI can use GPU memory. Only the next two methods may be given GPU memory, because Open
  /// MPI's non-blocking collectives do not support it.
  [[nodiscard]] virtual bool reaches_gpus() const { return false; }
  // Messages between two ranks are matched in the order in which they were begun.
  virtual void begin_send(const LentBuffer<float>& /*buffer*/, int /*rank*/) {}
  virtual void begin_receive(const LentBuffer<float>& /*buffer*/, int /*rank*/) {}
  /// Advances the transfers that have begun, without waiting for them.
  virtual void advance() {}
  virtual void finish() {}

  // The next two methods cut their buffers into size() equal slices, each a multiple of 8 bytes.
  /// Gives rank r slice r of every rank's `whole`, in rank order.
  virtual void deal_slices(const LentBuffer<std::byte>& whole, const LentBuffer<std::byte>& dealt) {
    std::ranges::copy(whole.values, dealt.values.begin());
  }
  /// Gives every rank slice r of `whole` from rank r.
  virtual void share_slices(const LentBuffer<std::byte>& /*whole*/) {}

 protected:
  bool is_connected_ = false;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_host_ = 0;
  int cpus_ = 1;
};

/// Returns how many copies of this program an MPI launcher has started, if one has started it.
std::optional<int> launched_copies();

/// Loads MPI from libshardtrain-mpi.so, and returns a group that has yet to connect.
std::unique_ptr<ProcessGroup> load_mpi_group();

}  // namespace shardtrain
