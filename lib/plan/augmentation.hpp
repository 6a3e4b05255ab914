#pragma once

#include <vector>

#include "lib/plan/random.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// What happens to one sample, in this order. Axes are spatial ones.
struct Distortion {
  Shape corner;  ///< Of the crop.
  Shape order;   ///< Axis i of the outcome is axis order[i].
  Shape flips;
};

/// `data.augment`, worked out for the data. The spatial axes are those of the first input after its channels.
class Augmentation {
 public:
  /// Throws an InputError if the settings do not fit the data.
  explicit Augmentation(const Setup& setup);

  /// Whether the samples of a column change.
  [[nodiscard]] bool affects(Split split, std::size_t column) const;
  /// Where a column's spatial axes begin.
  [[nodiscard]] int64_t first_axis(std::size_t column) const { return first_axes_.at(column).value(); }
  /// Empty without cropping.
  [[nodiscard]] const Shape& crop() const { return crop_; }
  [[nodiscard]] Shape cropped(Shape shape, Split split, std::size_t column) const;

  [[nodiscard]] Distortion draw(Random& random) const;
  /// For validation: the crop from the middle, and nothing else.
  [[nodiscard]] Distortion centre() const;

 private:
  [[nodiscard]] std::optional<int64_t> find_spatial_axes(const Setup& setup, std::size_t column) const;

  Shape extent_;
  Shape crop_;
  Shape flipping_;
  Shape turning_;
  std::vector<std::optional<int64_t>> first_axes_;  ///< For each column that is spatial.
  bool crops_validation_ = false;
};

}  // namespace shardtrain
