#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace shardtrain {

using std::int64_t;
using Shape = std::vector<int64_t>;

inline int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

/// Returns `shape` without its axes of size 1.
inline Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

inline int64_t channel_count(const Shape& shape) { return shape.empty() ? 1 : shape.front(); }

/// Returns whether the shape has no negative sizes, and is small enough that its byte count cannot overflow.
inline bool is_plausible(const Shape& shape) {
  double elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) return false;
    elements *= static_cast<double>(size == 0 ? 1 : size);
  }
  return elements < 1e15;
}

/// Formats a shape, as in "[3, 28, 28]".
inline std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

constexpr int64_t divide_up(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

}  // namespace shardtrain
