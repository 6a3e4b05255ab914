#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

namespace shardtrain {

using std::int64_t;

/// A half-open range, which includes `first` and excludes `last`.
struct Range {
  int64_t first = 0;
  int64_t last = 0;

  [[nodiscard]] int64_t size() const { return last - first; }
  [[nodiscard]] bool contains(int64_t value) const { return first <= value && value < last; }
  auto operator<=>(const Range&) const = default;
};

/// Returns one of `parts` ranges that cover `total`. Sizes differ by at most one, and larger ones come first.
inline Range even_part(int64_t total, int64_t parts, int64_t part) {
  const auto start = [&](int64_t index) { return index * (total / parts) + std::min(index, total % parts); };
  return {start(part), start(part + 1)};
}

/// Returns the number of the even_part() that contains `position`.
inline int64_t even_part_number(int64_t total, int64_t parts, int64_t position) {
  const int64_t small = total / parts;
  const int64_t larger_parts = total % parts;
  const bool in_larger = position < larger_parts * (small + 1);
  return in_larger ? position / (small + 1) : (position - larger_parts) / small;
}

inline Range even_part_holding(int64_t total, int64_t parts, int64_t position) {
  return even_part(total, parts, even_part_number(total, parts, position));
}

}  // namespace shardtrain
