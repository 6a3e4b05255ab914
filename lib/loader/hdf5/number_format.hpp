#pragma once

#include <optional>
#include <span>

#include "lib/loader/decoders.hpp"
#include "lib/loader/hdf5/library.hpp"

namespace shardtrain {

/// A way to store numbers that is common enough to be converted without HDF5.
struct NumberFormat {
  ElementType type;
  bool is_swapped;  ///< The stored byte order differs from this processor's.

  static std::optional<NumberFormat> of(hid_t stored);

  /// Converts `values`, and may overwrite them. `wanted` is the format's own type or a floating-point one.
  std::span<std::byte> convert(std::span<std::byte> values, ElementType wanted, Scratch& scratch) const;
};

}  // namespace shardtrain
