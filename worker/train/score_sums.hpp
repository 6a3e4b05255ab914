#pragma once

#include <ATen/ATen.h>

#include "lib/plan/tally.hpp"

namespace shardtrain {

/// A Score that is still on the device, in doubles. What is not measured is undefined.
struct ScoreSums {
  at::Tensor loss;
  at::Tensor loss_weight;
  at::Tensor values;
  at::Tensor correct;
  at::Tensor error;
  at::Tensor hits;
  at::Tensor predicted;
  at::Tensor actual;
  bool has_background = false;

  ScoreSums& operator+=(const ScoreSums& other);
};

/// Copies the sums to the host, which waits for the device.
std::vector<Score> fetch(const std::vector<ScoreSums>& sums);

}  // namespace shardtrain
