#include "lib/loader/hdf5/number_format.hpp"

#include <algorithm>
#include <bit>

#include "lib/weights/visit_element_type.hpp"

namespace shardtrain {
namespace {

/// Builds IEEE's 16-bit float type, which HDF5 predefines only since 1.14.4.
Hdf5Id half_float() {
  Hdf5Id type(H5Tcopy(H5T_NATIVE_FLOAT));
  H5Tset_fields(type, /*spos=*/15, /*epos=*/10, /*esize=*/5, /*mpos=*/0, /*msize=*/10);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, 15);
  return type;
}

template <class To, class From>
void widen(std::span<const From> values, std::byte* out) {
  std::ranges::transform(values, reinterpret_cast<To*>(out),
                         [](From value) { return static_cast<To>(static_cast<double>(value)); });
}

}  // namespace

std::optional<NumberFormat> NumberFormat::of(hid_t stored) {
  using enum ElementType;
  const H5T_order_t order = H5Tget_order(stored);
  if (order != H5T_ORDER_LE && order != H5T_ORDER_BE) return std::nullopt;
  for (const ElementType type : {u8, i8, u16, i16, u32, i32, u64, i64, f16, f32, f64}) {
    if (std::cmp_not_equal(size_of(type), H5Tget_size(stored))) continue;
    const Hdf5Id usual = type == f16 ? half_float() : Hdf5Id(H5Tcopy(native_type(type)));
    H5Tset_order(usual, order);
    if (H5Tequal(usual, stored) > 0)
      return NumberFormat{type, (order == H5T_ORDER_BE) != (std::endian::native == std::endian::big)};
  }
  return std::nullopt;
}

std::span<std::byte> NumberFormat::convert(std::span<std::byte> values, ElementType wanted,
                                           Scratch& scratch) const {
  std::span<std::byte> converted = values;
  visit_element_type(type, [&]<class T>(T) {
    const std::size_t count = values.size() / sizeof(T);
    for (std::size_t i = 0; is_swapped && i < count; ++i)
      std::ranges::reverse(values.subspan(i * sizeof(T), sizeof(T)));
    if (wanted == type) return;
    converted = scratch.next(count * size_of(wanted));
    const std::span numbers(reinterpret_cast<const T*>(values.data()), count);
    wanted == ElementType::f32 ? widen<float>(numbers, converted.data())
                               : widen<double>(numbers, converted.data());
  });
  return converted;
}

}  // namespace shardtrain
