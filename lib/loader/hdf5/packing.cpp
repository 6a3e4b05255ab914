#include "lib/loader/hdf5/packing.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <cmath>
#include <limits>

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

/// Returns the value that netCDF stores for masked or unwritten elements if a variable has no _FillValue.
std::optional<double> netcdf_default_fill(const Hdf5Array& array, ElementType stored, bool is_packed) {
  constexpr double for_floats = 9.9692099683868690e36;
  ErrorTrap no_fill_value;
  double fill = 0;
  H5Pget_fill_value(Hdf5Id(H5Dget_create_plist(array.id())), H5T_NATIVE_DOUBLE, &fill);
  if (is_floating(stored)) return fill == for_floats ? std::optional(fill) : std::nullopt;
  // Other writers use such integers as data, and netCDF's convention allows the same for unpacked bytes.
  if (!array.has_attribute("DIMENSION_LIST") || (size_of(stored) == 1 && !is_packed)) return std::nullopt;
  const double values = std::ldexp(1, static_cast<int>(8 * size_of(stored)));
  return fill == values - 1 || fill == 1 - values / 2 ? std::optional(fill) : std::nullopt;
}

double one_number(const Hdf5Array& array, const std::string& attribute, double otherwise) {
  const std::vector<double> values = array.number_attribute(attribute);
  if (values.size() > 1)
    throw InputError("{}: expected one number as its attribute {}", array.label(), attribute);
  return values.empty() ? otherwise : values.front();
}

bool fits_float(double value) { return static_cast<float>(value) == value; }

}  // namespace

Packing::Packing(const Hdf5Array& array, ElementType stored)
    : scale_(one_number(array, "scale_factor", 1)), offset_(one_number(array, "add_offset", 0)) {
  for (const char* name : {"_FillValue", "missing_value"}) {
    for (const double fill : array.number_attribute(name)) {
      if (!std::isnan(fill)) fills_.push_back(stored == ElementType::f32 ? static_cast<float>(fill) : fill);
    }
  }
  if (const auto fill = netcdf_default_fill(array, stored, scale_ != 1);
      fill && !array.has_attribute("_FillValue"))
    fills_.push_back(*fill);
  if (!is_floating(stored) && boost::iequals(array.text_attribute("_Unsigned"), "true"))
    wrap_ = std::ldexp(1, static_cast<int>(8 * size_of(stored)));
}

ElementType Packing::type_for(ElementType stored) const {
  if (!changes_values()) return stored;
  return common_type(stored, fits_float(scale_) && fits_float(offset_) ? ElementType::f32 : ElementType::f64);
}

template <class T>
void Packing::unpack(std::span<T> values) const {
  for (T& value : values) {
    value = std::ranges::count(fills_, value) > 0
                ? std::numeric_limits<T>::quiet_NaN()
                : static_cast<T>((value < 0 ? value + wrap_ : value) * scale_ + offset_);
  }
}

void Packing::unpack(ElementType type, std::span<std::byte> values) const {
  if (!changes_values()) return;
  if (type == ElementType::f32)
    return unpack(std::span(reinterpret_cast<float*>(values.data()), values.size() / sizeof(float)));
  unpack(std::span(reinterpret_cast<double*>(values.data()), values.size() / sizeof(double)));
}

}  // namespace shardtrain
