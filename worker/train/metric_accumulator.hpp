#pragma once

#include <deque>
#include <vector>

#include "worker/device/stream_mark.hpp"
#include "worker/train/score_sums.hpp"

namespace shardtrain {

/// Sums losses and scores. Losses leave the device many at a time, and are looked at once they have arrived,
/// so that no step waits. One that is not finite throws a DivergenceError.
class MetricAccumulator {
 public:
  MetricAccumulator(int64_t first_step, Tally so_far) : first_step_(first_step), tally_(std::move(so_far)) {}

  void add(int64_t samples, const at::Tensor& loss, const std::vector<ScoreSums>& scores = {});
  /// `gradient_norm` is undefined at the steps that do not measure it.
  void add_update(int64_t samples, double learning_rate, const at::Tensor& gradient_norm);
  /// Waits for what is still on the device.
  const Tally& fetch();
  /// The first whose loss has not been found finite.
  [[nodiscard]] int64_t next_step() const { return first_step_; }

 private:
  struct Transfer {
    std::vector<int64_t> sizes;
    at::Tensor losses;
    StreamMark arrival;
  };

  void ship();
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
