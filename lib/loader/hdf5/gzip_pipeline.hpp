#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lib/loader/decoders.hpp"
#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// A dataset's filters, if they are gzip with optional shuffle and Fletcher-32, in any order.
class GzipPipeline {
 public:
  static std::optional<GzipPipeline> of(const Hdf5Array& array);

  [[nodiscard]] std::size_t chunk_bytes() const { return chunk_bytes_; }
  /// Undoes the filters without calling HDF5. A set bit in `skipped` marks a filter that was not applied.
  /// Throws an InputError that says how the chunk is damaged.
  std::span<std::byte> decode(std::span<std::byte> chunk, std::uint32_t skipped, Scratch& scratch) const;

 private:
  std::vector<int> filters_;  ///< The filters are in the order in which the writer applied them.
  std::size_t value_bytes_ = 0;
  std::size_t chunk_bytes_ = 0;
};

}  // namespace shardtrain
