#pragma once

#include <ATen/ATen.h>

#include <vector>

#include "common/task.hpp"

namespace shardtrain {

/// Sums losses and scores. Losses are fetched many at a time, so that a step need not wait for the device.
/// Fetching throws a DivergenceError for a loss that is not finite.
class Scorekeeper {
 public:
  Scorekeeper(int64_t first_step, Tally so_far) : first_step_(first_step), tally_(std::move(so_far)) {}

  void add(int64_t samples, const at::Tensor& loss, std::vector<Score> scores = {});
  /// Fetches what is still on the device.
  const Tally& fetch();
  /// The first whose loss has not been found finite.
  [[nodiscard]] int64_t next_step() const { return first_step_; }

 private:
  int64_t first_step_;  ///< Of those not yet fetched.
  std::vector<int64_t> sizes_;
  std::vector<at::Tensor> losses_;
  Tally tally_;
};

}  // namespace shardtrain
