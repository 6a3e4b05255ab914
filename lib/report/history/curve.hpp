#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/json.hpp"

namespace shardtrain {

/// Summarises `count` measurements, the last of which was taken after `epochs`.
struct CurvePoint {
  double epochs = 0;
  double mean = 0;
  double low = 0;
  double high = 0;
  std::int64_t count = 1;
};
SHARDTRAIN_RECORD(CurvePoint, epochs, mean, low, high, count)

/// Holds a metric over a run of any length, in a bounded number of points.
struct Curve {
  static constexpr std::size_t most_points = 256;

  std::vector<CurvePoint> points;
  std::int64_t count_per_point = 1;

  /// Appends a point, unless the curve already reaches that point's epoch.
  void extend(const CurvePoint& point);
  void cut_after(double epochs);
};
SHARDTRAIN_RECORD(Curve, points, count_per_point)

}  // namespace shardtrain
