#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lib/base/json.hpp"

namespace shardtrain {

enum class MergeMode : std::uint8_t { files, mpi_weights, mpi_gradients };

enum class OptimizerStateRule : std::uint8_t { average, keep, reset };

struct OuterConfig {
  double lr = 1;
  std::optional<double> momentum;
};
SHARDTRAIN_RECORD(OuterConfig, lr, momentum)

struct MergeWarmup {
  int64_t every = 0;
  int epochs = 1;
};

struct MergeConfig {
  MergeMode mode = MergeMode::files;
  std::optional<int64_t> every;  ///< The unit is batches per shard. No value means once an epoch.
  OptimizerStateRule optimizer_state = OptimizerStateRule::average;
  OuterConfig outer;
  std::string bad_shards = "stop";
  std::optional<MergeWarmup> warmup;
  std::optional<int64_t> split_above;  ///< The unit is MiB.

  [[nodiscard]] std::optional<int64_t> interval_in(int epoch) const {
    return warmup && epoch < warmup->epochs ? warmup->every : every;
  }

  [[nodiscard]] bool skips_bad_shards() const { return bad_shards == "skip"; }
  [[nodiscard]] bool uses_mpi() const { return mode != MergeMode::files; }
  [[nodiscard]] bool has_momentum(int shards) const {
    return mode != MergeMode::mpi_gradients && outer.momentum.value_or(shards - 1) > 0;
  }
  [[nodiscard]] OuterConfig outer_for(int shards) const {
    return {outer.lr, has_momentum(shards) ? outer.momentum : 0.0};
  }
  /// Returns whether all shards have one optimizer state, which is stored with the weights.
  [[nodiscard]] bool shares_optimizer_state() const {
    return mode == MergeMode::mpi_gradients || optimizer_state == OptimizerStateRule::average;
  }
};

}  // namespace shardtrain
