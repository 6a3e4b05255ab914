#pragma once

#include <memory>

#include "lib/loader/data_file.hpp"
#include "lib/loader/hdf5/gzip_pipeline.hpp"
#include "lib/loader/hdf5/number_format.hpp"
#include "lib/loader/hdf5/packing.hpp"

namespace shardtrain {

/// Fetches gzip chunks through HDF5 as they are stored, and decodes them in Decoders, outside HDF5's lock.
class GzipChunks : public std::enable_shared_from_this<GzipChunks> {
 public:
  /// Returns null for a dataset that is stored in another way. `axis` is the sample axis, first or last.
  static std::shared_ptr<const GzipChunks> of(const Hdf5Array& array, std::optional<std::size_t> axis,
                                              const Packing& packing);
  GzipChunks(const Hdf5Array& array, std::optional<std::size_t> axis, Packing packing, GzipPipeline pipeline,
             NumberFormat format);

  /// The picks must lie in one row of chunks. Returns false, and does nothing, if one of those chunks has
  /// never been written or is otherwise best left to HDF5.
  [[nodiscard]] bool fetch(hid_t dataset, const Destination& destination, Decoders& decoders) const;

 private:
  using Origin = std::vector<hsize_t>;

  /// How one sample's part of a chunk is copied, in values.
  struct Moves {
    int64_t length = 1;
    std::vector<std::pair<int64_t, int64_t>> offsets;  ///< Each pair is (chunk offset, sample offset).
  };

  [[nodiscard]] std::vector<Origin> chunks_holding(int64_t row) const;
  [[nodiscard]] std::string cannot_read(const Origin& origin) const;
  [[nodiscard]] Moves moves_for(const Origin& origin) const;
  void decode(const Origin& origin, std::span<std::byte> chunk, std::uint32_t skipped_filters,
              const Destination& destination, Scratch& scratch) const;

  std::string label_;
  Shape shape_;
  Shape chunk_;
  Shape chunk_strides_;
  std::optional<std::size_t> axis_;
  std::vector<std::size_t> sample_axes_;  ///< Lists the axes within a sample, innermost first.
  Packing packing_;
  GzipPipeline pipeline_;
  NumberFormat format_;
};

}  // namespace shardtrain
