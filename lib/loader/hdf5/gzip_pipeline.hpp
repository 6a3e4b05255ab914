#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/loader/decoders.hpp"
#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// A dataset's filters, if they are gzip and perhaps shuffle and Fletcher-32, in any order.
class GzipPipeline {
 public:
  static std::optional<GzipPipeline> of(const Hdf5Array& array);

  [[nodiscard]] std::size_t chunk_bytes() const { return chunk_bytes_; }
  /// Undoes the filters, except those that a bit of `skipped` says were not applied. It makes no call of
  /// HDF5. Throws an InputError that says how the chunk is damaged.
  std::span<std::byte> decode(std::span<std::byte> chunk, std::uint32_t skipped, Scratch& scratch) const;

 private:
  std::vector<int> filters_;  ///< In the order of writing.
  std::size_t value_bytes_ = 0;
  std::size_t chunk_bytes_ = 0;
};

}  // namespace shardtrain
