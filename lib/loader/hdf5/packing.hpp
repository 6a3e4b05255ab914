#pragma once

#include <span>
#include <vector>

#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// netCDF's way to store values: scale_factor and add_offset, and _FillValue or missing_value for those that
/// are missing.
class Packing {
 public:
  Packing() = default;
  Packing(const Hdf5Array& array, ElementType stored);

  [[nodiscard]] bool changes_values() const {
    return scale_ != 1 || offset_ != 0 || wrap_ != 0 || !fills_.empty();
  }
  /// The type of the unpacked values.
  [[nodiscard]] ElementType type_for(ElementType stored) const;
  /// `values` are as stored, converted to `type`. Missing ones become NaN.
  void unpack(ElementType type, std::span<std::byte> values) const;

 private:
  template <class T>
  void unpack(std::span<T> values) const;

  double scale_ = 1;
  double offset_ = 0;
  double wrap_ = 0;  ///< Added to negative values, if they stand for unsigned ones.
  std::vector<double> fills_;
};

}  // namespace shardtrain
