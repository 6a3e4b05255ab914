#pragma once

#include <vector>

#include "lib/loader/prefetcher.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// A long task is planned at most this many pieces at a time.
constexpr std::size_t most_planned_pieces = 256;

/// Decides what a worker reads, in which pieces, and how much data may be in memory.
class ReadPlanner {
 public:
  /// `setup` must outlive the planner.
  explicit ReadPlanner(const Setup& setup);

  /// Cuts a task's samples, and then those that are likely to follow, into pieces that never cross a buffer's
  /// end. Prefers the `known` pieces, which may already be in memory.
  [[nodiscard]] Prefetcher::Plan plan(const SampleRange& task, const std::vector<SampleRange>& upcoming,
                                      const Prefetcher::Plan& known) const;
  /// Returns the bytes that the buffers may take in a worker that trains `shards` shards.
  [[nodiscard]] int64_t budget(int64_t shards) const;
  /// Returns the part of budget() that lets each shard keep its buffer between its turns.
  [[nodiscard]] int64_t bytes_for_turns(int64_t shards) const;
  /// Returns the number of samples in a training buffer.
  [[nodiscard]] int64_t buffer_size() const {
    return buffer_at({.shards = setup_->config.train.shards}, 0).size();
  }

 private:
  class PlanBuilder;

  [[nodiscard]] Range buffer_at(const Stream& stream, int64_t position) const;
  [[nodiscard]] int64_t reach_for(int64_t shards) const;
  void look_past(const SampleRange& task, const std::vector<SampleRange>& upcoming, int64_t reach,
                 PlanBuilder& builder) const;

  const Setup* setup_;
  int64_t train_capacity_;
  int64_t valid_capacity_;
};

/// Returns how many bytes of validation data a worker keeps between epochs.
int64_t kept_validation_bytes(const Setup& setup);
/// Returns the most bytes that a worker's samples take.
int64_t buffer_budget(const Setup& setup);
/// Returns the part of buffer_budget() without which a worker cannot read.
double needed_buffer_bytes(const Setup& setup);
/// Throws an InputError if needed_buffer_bytes() exceeds `memory`. `whose` names the memory's owner.
void require_room_for_buffers(const Setup& setup, double memory, std::string_view whose);

}  // namespace shardtrain
