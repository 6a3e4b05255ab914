#include "lib/report/history/curve.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardtrain {
namespace {

CurvePoint combined(const CurvePoint& first, const CurvePoint& second) {
  const std::int64_t count = first.count + second.count;
  return {second.epochs,
          std::lerp(first.mean, second.mean, static_cast<double>(second.count) / static_cast<double>(count)),
          std::min(first.low, second.low), std::max(first.high, second.high), count};
}

}  // namespace

void Curve::extend(const CurvePoint& point) {
  if (!points.empty() && points.back().epochs >= point.epochs) return;
  if (!points.empty() && points.back().count < count_per_point) {
    points.back() = combined(points.back(), point);
    return;
  }
  points.push_back(point);
  if (points.size() <= most_points) return;
  count_per_point *= 2;
  for (const CurvePoint& finer : std::exchange(points, {})) extend(finer);
}

void Curve::cut_after(double epochs) {
  while (!points.empty() && points.back().epochs > epochs) points.pop_back();
}

}  // namespace shardtrain
