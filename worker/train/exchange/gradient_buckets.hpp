#pragma once

#include <vector>

#include "worker/device/tensor_io.hpp"
#include "worker/train/exchange/bucket.hpp"

namespace shardtrain {

/// Sums gradients over the ranks. Gradients are packed into flat buckets as the backward pass yields them,
/// and each bucket's sum overlaps with the rest of the pass.
class GradientBuckets {
 public:
  /// Hooks into the parameters, whose backward passes must all come between begin_step and finish_step.
  GradientBuckets(ProcessGroup& group, const NamedTensors& parameters, Route route);
  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;

  /// Begins a step in which this rank's gradients are multiplied by `weight`.
  void begin_step(double weight);
  /// Gives the parameters their summed gradients. A rank that had no batch adds zeros. A parameter that no
  /// rank has used gets no gradient, so that the optimizer leaves it alone as in the other modes.
  void finish_step();

 private:
  struct Slot {
    at::Tensor parameter;
    at::Tensor gradient;  ///< This is a view into a bucket, with the parameter's strides.
    bool is_filled = false;
  };

  void add_bucket(int64_t values, Route route);
  void fill(Slot& slot, const at::Tensor& gradient) const;
  void send_full_buckets();

  ProcessGroup* group_;
  std::vector<Slot> slots_;  ///< The last parameter comes first, as in the backward pass.
  std::vector<Bucket> buckets_;
  std::vector<std::size_t> bucket_ends_;  ///< Each bucket ends before this index in slots_.
  at::Tensor users_;                      ///< Each slot counts the ranks that have a gradient.
  double weight_ = 0;
  std::size_t filled_slots_ = 0;  ///< All slots before this index are filled.
  std::size_t closed_buckets_ = 0;
  std::size_t sent_buckets_ = 0;
};

}  // namespace shardtrain
