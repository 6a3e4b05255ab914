#pragma once

#include <string>
#include <vector>

namespace shardtrain {

/// Maps values to positions in a chart, and chooses round values to label.
struct Axis {
  double low = 0;
  double high = 1;
  double start = 0;  ///< `low` is drawn at this position.
  double end = 1;
  bool is_logarithmic = false;

  [[nodiscard]] double place_of(double value) const;
  /// Returns about `wanted` round values.
  [[nodiscard]] std::vector<double> ticks(int wanted) const;
};

/// Returns text such as "0.25" or "12,000".
std::string tick_label(double value);
/// Formats a position to a tenth of a pixel.
std::string pixels(double place);

}  // namespace shardtrain
