#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "lib/base/shape.hpp"
#include "worker/kernels/kernels.hpp"

namespace shardtrain {

/// Cuts a channels-last batch of images or volumes into rows of pooling windows that touch but do not
/// overlap.
class Tiling {
 public:
  /// `batch` holds N, C and two or three sides. An empty `window` means one pixel.
  Tiling(const Shape& batch, const Shape& window, bool takes_maximum);

  [[nodiscard]] const Shape& pooled_shape() const { return pooled_shape_; }
  [[nodiscard]] int64_t lanes() const { return lanes_; }
  [[nodiscard]] int64_t rows() const { return pooled_shape_[0] * pooled_[0] * pooled_[1]; }
  [[nodiscard]] kernels::WindowRow row() const;
  /// start() returns a row's offset in the batch, and pooled_start() its offset in the pooled batch.
  [[nodiscard]] int64_t start(int64_t row) const;
  [[nodiscard]] int64_t pooled_start(int64_t row) const { return row * pooled_[2] * lanes_; }
  /// Returns how many rows make enough work for a thread.
  [[nodiscard]] int64_t rows_per_block() const;
  [[nodiscard]] bool leaves_pixels_out() const;

 private:
  // An image is a volume of depth 1.
  std::array<int64_t, 3> sides_{1, 1, 1};
  std::array<int64_t, 3> window_{1, 1, 1};
  std::array<int64_t, 3> pooled_{};
  Shape pooled_shape_;
  int64_t lanes_;
  std::vector<int64_t> members_;
  bool takes_maximum_;
};

}  // namespace shardtrain
