#pragma once

#include <string>
#include <vector>

namespace shardtrain {

/// Maps values to places in a picture, and chooses round ones to label.
struct Axis {
  double low = 0;
  double high = 1;
  double start = 0;  ///< The place of `low`.
  double end = 1;
  bool is_logarithmic = false;

  [[nodiscard]] double place_of(double value) const;
  /// About `wanted` of them.
  [[nodiscard]] std::vector<double> ticks(int wanted) const;
};

/// "0.25", "12,000"
std::string tick_label(double value);
/// A place, to a tenth of a pixel.
std::string pixels(double place);

}  // namespace shardtrain
