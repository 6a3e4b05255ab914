#include "worker/kernels/tiling.hpp"

#include <numeric>

namespace shardtrain {

Tiling::Tiling(const Shape& batch, const Shape& window, bool takes_maximum)
    : pooled_shape_(batch), lanes_(batch[1]), takes_maximum_(takes_maximum) {
  std::copy_backward(batch.begin() + 2, batch.end(), sides_.end());
  std::ranges::copy_backward(window, window_.end());
  for (std::size_t axis = 0; axis < window.size(); ++axis) pooled_shape_[axis + 2] /= window[axis];

  // Neighbouring pixels fill the vector registers where the channels are few.
  if (window_[2] == 1) {
    const int64_t neighbours = std::gcd(sides_[2], 8 / std::gcd(lanes_, 8));
    lanes_ *= neighbours;
    sides_[2] /= neighbours;
  }
  std::ranges::transform(sides_, window_, pooled_.begin(), std::divides{});
  for (int64_t z = 0; z < window_[0]; ++z) {
    for (int64_t y = 0; y < window_[1]; ++y) {
      for (int64_t x = 0; x < window_[2]; ++x)
        members_.push_back(((z * sides_[1] + y) * sides_[2] + x) * lanes_);
    }
  }
}

kernels::WindowRow Tiling::row() const {
  return {lanes_, pooled_[2], window_[2] * lanes_, members_, takes_maximum_};
}

int64_t Tiling::start(int64_t row) const {
  const int64_t sample = row / pooled_[1] / pooled_[0];
  const int64_t z = row / pooled_[1] % pooled_[0] * window_[0];
  const int64_t y = row % pooled_[1] * window_[1];
  return ((sample * sides_[0] + z) * sides_[1] + y) * sides_[2] * lanes_;
}

int64_t Tiling::rows_per_block() const {
  constexpr int64_t values_per_block = 1 << 16;
  return divide_up(values_per_block, pooled_[2] * lanes_ * std::ssize(members_));
}

bool Tiling::leaves_pixels_out() const {
  return !std::ranges::equal(sides_, window_, [](int64_t side, int64_t size) { return side % size == 0; });
}

}  // namespace shardtrain
