#include "loader/hdf5/packing.hpp"

#include <cmath>
#include <limits>

namespace shardtrain {
namespace {

/// What netCDF leaves in the floats that were never written, if a variable names no _FillValue.
constexpr double netcdf_default_fill = 9.9692099683868690e36;

bool has_netcdf_default_fill(const Hdf5Array& array) {
  ErrorTrap no_fill_value;
  double fill = 0;
  H5Pget_fill_value(Hdf5Id(H5Dget_create_plist(array.id())), H5T_NATIVE_DOUBLE, &fill);
  return fill == netcdf_default_fill;
}

bool fits_float(double value) { return static_cast<float>(value) == value; }

}  // namespace

Packing::Packing(const Hdf5Array& array, ElementType stored)
    : scale_(array.number_attribute("scale_factor").value_or(1)),
      offset_(array.number_attribute("add_offset").value_or(0)) {
  for (const char* name : {"_FillValue", "missing_value"}) {
    const std::optional<double> fill = array.number_attribute(name);
    if (fill && !std::isnan(*fill))
      fills_.push_back(stored == ElementType::f32 ? static_cast<float>(*fill) : *fill);
  }
  if (is_floating(stored) && has_netcdf_default_fill(array)) fills_.push_back(netcdf_default_fill);
}

ElementType Packing::type_for(ElementType stored) const {
  if (!changes_values()) return stored;
  return common_type(stored, fits_float(scale_) && fits_float(offset_) ? ElementType::f32 : ElementType::f64);
}

template <class T>
void Packing::unpack(std::span<T> values) const {
  for (T& value : values) {
    value = std::ranges::count(fills_, value) > 0 ? std::numeric_limits<T>::quiet_NaN()
                                                  : static_cast<T>(value * scale_ + offset_);
  }
}

void Packing::unpack(ElementType type, std::span<std::byte> values) const {
  if (!changes_values()) return;
  if (type == ElementType::f32)
    return unpack(std::span(reinterpret_cast<float*>(values.data()), values.size() / sizeof(float)));
  unpack(std::span(reinterpret_cast<double*>(values.data()), values.size() / sizeof(double)));
}

}  // namespace shardtrain
