#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/merge_request.hpp"
#include "common/run/commit.hpp"

namespace shardtrain {

/// What has to happen between one commit and the next. Decides everything and does nothing.
class Round {
 public:
  /// `setup`, stored as `setup_name`, must outlive the round.
  Round(const Setup& setup, std::string setup_name, Commit previous, int64_t claim);

  [[nodiscard]] int64_t number() const { return previous_.round + 1; }
  [[nodiscard]] const Position& start() const { return start_; }
  [[nodiscard]] bool ends_epoch() const { return end_.step == 0; }

  /// In shard order. A shard with no batch left has no task.
  [[nodiscard]] std::vector<Task> training_tasks() const;
  /// `trained` holds the results of training_tasks(), in their order.
  [[nodiscard]] MergeRequest merge_request(const std::vector<Result>& trained) const;
  /// None, unless the round ends an epoch and there is validation data.
  [[nodiscard]] std::vector<Task> validation_tasks() const;
  [[nodiscard]] Commit commit(const std::vector<Result>& trained, const std::vector<Result>& validated,
                              double seconds, int retries) const;

  /// What the tasks after those of `kind` will read, in order, for workers to read ahead.
  [[nodiscard]] std::vector<Stretch> reads_after(TaskKind kind) const;

 private:
  [[nodiscard]] Position begin_round(Position position) const;
  [[nodiscard]] Position end_round(Position start) const;
  [[nodiscard]] std::vector<Stretch> training_reads(const Position& start) const;
  [[nodiscard]] std::vector<Stretch> validation_reads() const;
  [[nodiscard]] bool has_momentum() const;

  const Setup* setup_;
  std::string setup_name_;
  Commit previous_;
  int64_t claim_;
  Position start_;
  Position end_;
};

/// The batches of the largest shard.
int64_t steps_per_epoch(const Setup& setup, int shards);

}  // namespace shardtrain
