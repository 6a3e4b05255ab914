#pragma once

#include <vector>

#include "lib/plan/random.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// The augmentation of one sample, applied in the order of the fields. Axes are spatial axes.
struct Distortion {
  Shape corner;  ///< The crop starts at this corner.
  Shape order;   ///< Axis i of the result is axis order[i] of the sample.
  Shape flips;
};

/// `data.augment`, resolved for the data. The spatial axes are the first input's axes after its channels.
class Augmentation {
 public:
  /// Throws an InputError if the settings do not fit the data.
  explicit Augmentation(const Setup& setup);

  /// Returns whether augmentation changes the samples of a column.
  [[nodiscard]] bool affects(Split split, std::size_t column) const;
  /// Returns the position of a column's first spatial axis.
  [[nodiscard]] int64_t first_axis(std::size_t column) const { return first_axes_.at(column).value(); }
  /// Returns the crop's size, which is empty without cropping.
  [[nodiscard]] const Shape& crop() const { return crop_; }
  [[nodiscard]] Shape cropped(Shape shape, Split split, std::size_t column) const;

  [[nodiscard]] Distortion draw(Random& random) const;
  /// Returns validation's distortion, which only crops from the middle.
  [[nodiscard]] Distortion centre() const;

 private:
  [[nodiscard]] std::optional<int64_t> find_spatial_axes(const Setup& setup, std::size_t column) const;

  Shape extent_;
  Shape crop_;
  Shape flipping_;
  Shape turning_;
  std::vector<std::optional<int64_t>> first_axes_;  ///< Only spatial columns have a value.
  bool crops_validation_ = false;
};

}  // namespace shardtrain
