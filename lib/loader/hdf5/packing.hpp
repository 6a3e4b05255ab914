#pragma once

#include <span>
#include <vector>

#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// netCDF's packing of values, by the attributes scale_factor and add_offset. The attributes _FillValue and
/// missing_value mark missing values.
class Packing {
 public:
  Packing() = default;
  Packing(const Hdf5Array& array, ElementType stored);

  [[nodiscard]] bool changes_values() const {
    return scale_ != 1 || offset_ != 0 || wrap_ != 0 || !fills_.empty();
  }
  /// Returns the type of the unpacked values.
  [[nodiscard]] ElementType type_for(ElementType stored) const;
  /// Unpacks stored values that have already been converted to `type`. Missing values become NaN.
  void unpack(ElementType type, std::span<std::byte> values) const;

 private:
  template <class T>
  void unpack(std::span<T> values) const;

  double scale_ = 1;
  double offset_ = 0;
  double wrap_ = 0;  ///< This amount is added to negative values that stand for unsigned ones.
  std::vector<double> fills_;
};

}  // namespace shardtrain
