#include "worker/train/exchange/gradient_buckets.hpp"

#include <ATen/core/grad_mode.h>

#include <algorithm>

namespace shardtrain {

GradientBuckets::GradientBuckets(ProcessGroup& group, const NamedTensors& parameters, Route route)
    : group_(&group) {
  // The first bucket is small so that sending starts early. Later buckets are larger, for efficiency.
  constexpr int64_t largest_bucket = 8 << 20;
  int64_t wanted = 64 << 10;
  int64_t values = 0;
  for (auto named = parameters.rbegin(); named != parameters.rend(); ++named) {
    slots_.push_back({named->tensor});
    values += named->tensor.numel();
    if (values < wanted && slots_.size() < parameters.size()) continue;
    add_bucket(std::exchange(values, 0), route);
    wanted = std::min(4 * wanted, largest_bucket);
  }
  users_ = at::empty({std::ssize(slots_)}, at::kFloat);
  for (Slot& slot : slots_) {
    slot.parameter.register_hook([this, &slot](const at::Tensor& gradient) {
      fill(slot, gradient);
      send_full_buckets();
    });
  }
}

void GradientBuckets::add_bucket(int64_t values, Route route) {
  const std::size_t first_slot = bucket_ends_.empty() ? 0 : bucket_ends_.back();
  bucket_ends_.push_back(slots_.size());
  const Bucket& bucket = buckets_.emplace_back(*group_, values, slots_.back().parameter.device(), route);
  int64_t offset = 0;
  for (Slot& slot : std::span(slots_).subspan(first_slot)) {
    slot.gradient = bucket.values().as_strided(slot.parameter.sizes(), slot.parameter.strides(), offset);
    offset += slot.parameter.numel();
  }
}

void GradientBuckets::begin_step(double weight) {
  weight_ = weight;
  filled_slots_ = closed_buckets_ = sent_buckets_ = 0;
  for (Slot& slot : slots_) slot.is_filled = false;
}

void GradientBuckets::fill(Slot& slot, const at::Tensor& gradient) const {
  const at::NoGradGuard no_gradients;
  if (!gradient.defined()) {
    slot.gradient.zero_();
  } else {
    at::mul_out(slot.gradient, gradient.to_dense(), weight_);
  }
  values_of(users_)[&slot - slots_.data()] = gradient.defined() ? 1 : 0;
  slot.is_filled = true;
}

void GradientBuckets::send_full_buckets() {
  while (filled_slots_ < slots_.size() && slots_[filled_slots_].is_filled) ++filled_slots_;
  while (closed_buckets_ < buckets_.size() && bucket_ends_[closed_buckets_] <= filled_slots_)
    buckets_[closed_buckets_++].close();
  while (sent_buckets_ < closed_buckets_ && buckets_[sent_buckets_].is_ready())
    buckets_[sent_buckets_++].send();
  group_->advance();
}

void GradientBuckets::finish_step() {
  for (Slot& slot : slots_) {
    if (!slot.is_filled) fill(slot, {});
  }
  send_full_buckets();
  while (sent_buckets_ < buckets_.size()) buckets_[sent_buckets_++].send();
  group_->begin_sum(lend(users_));
  group_->finish();
  for (Bucket& bucket : buckets_) bucket.complete();
  group_->finish();
  for (std::size_t i = 0; i < slots_.size(); ++i)
    slots_[i].parameter.mutable_grad() = values_of(users_)[i] > 0 ? slots_[i].gradient : at::Tensor();
}

}  // namespace shardtrain
