#pragma once

#include <vector>

#include "lib/loader/prefetcher.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// A long task is planned in instalments.
constexpr std::size_t most_planned_pieces = 256;

/// Decides what a worker reads, in which pieces, and how much of it may be in memory.
class ReadPlanner {
 public:
  /// `setup` must outlive this.
  explicit ReadPlanner(const Setup& setup);

  /// Cuts a task's samples, and then those that are likely to follow, into pieces, none of which crosses a
  /// buffer's end. It prefers the `known` pieces, which may be in memory already.
  [[nodiscard]] Prefetcher::Plan plan(const SampleRange& task, const std::vector<SampleRange>& upcoming,
                                      const Prefetcher::Plan& known) const;
  /// The memory for the buffers of a worker that has so many shards.
  [[nodiscard]] int64_t budget(int64_t shards) const;
  /// The part of that which lets each of the shards keep its buffer between its turns.
  [[nodiscard]] int64_t bytes_for_turns(int64_t shards) const;
  /// The samples in a training buffer.
  [[nodiscard]] int64_t buffer_size() const {
    return buffer_at({.shards = setup_->config.train.shards}, 0).size();
  }

 private:
  class CommandOutput;

  [[nodiscard]] Range buffer_at(const Stream& stream, int64_t position) const;
  [[nodiscard]] int64_t reach_for(int64_t shards) const;
  void look_past(const SampleRange& task, const std::vector<SampleRange>& upcoming, int64_t reach,
                 CommandOutput& draft) const;

  const Setup* setup_;
  int64_t train_capacity_;
  int64_t valid_capacity_;
};

/// How much validation data a worker keeps from epoch to epoch.
int64_t kept_validation_bytes(const Setup& setup);
/// The most memory that a worker's samples take.
int64_t buffer_budget(const Setup& setup);
/// The part of that without which a worker cannot read.
double needed_buffer_bytes(const Setup& setup);
/// Throws an InputError if that part outgrows the `memory` of `whose`.
void require_room_for_buffers(const Setup& setup, double memory, std::string_view whose);

}  // namespace shardtrain
