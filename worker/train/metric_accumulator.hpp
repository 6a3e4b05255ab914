#pragma once

#include <deque>
#include <vector>

#include "worker/device/stream_mark.hpp"
#include "worker/train/score_sums.hpp"

namespace shardtrain {

/// Sums losses and scores. Losses are transferred from the device in groups and checked once they arrive, so
/// that no step waits. A loss that is not finite causes a DivergenceError.
class MetricAccumulator {
 public:
  MetricAccumulator(int64_t first_step, Tally so_far) : first_step_(first_step), tally_(std::move(so_far)) {}

  void add(int64_t samples, const at::Tensor& loss, const std::vector<ScoreSums>& scores = {});
  /// `gradient_norm` is undefined at the steps that do not measure it.
  void add_update(int64_t samples, double learning_rate, const at::Tensor& gradient_norm);
  /// Waits for the values that are still on the device, and returns the sums.
  const Tally& fetch();
  /// Returns the first step whose loss is not yet known to be finite.
  [[nodiscard]] int64_t next_step() const { return first_step_; }

 private:
  struct Transfer {
    std::vector<int64_t> sizes;
    at::Tensor losses;
    StreamMark arrival;
  };

  void start_transfer();
  void add_first_transfer();

  int64_t first_step_;
  std::vector<int64_t> sizes_;
  std::vector<at::Tensor> losses_;
  std::vector<at::Tensor> gradient_norms_;
  std::deque<Transfer> transfers_;
  std::vector<ScoreSums> scores_;
  Tally tally_;
};

}  // namespace shardtrain
