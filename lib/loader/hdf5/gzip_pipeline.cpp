#include "lib/loader/hdf5/gzip_pipeline.hpp"

#include <libdeflate.h>

#include <algorithm>
#include <bit>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <memory>

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

using Bytes = std::span<std::byte>;

constexpr std::size_t checksum_bytes = 4;
constexpr std::uint64_t fletcher_modulus = 65'535;

/// Returns the sum of the 16-bit words and the sum of the running sums. An odd last byte is padded with 0.
/// Swapping the bytes of all words swaps the bytes of the sums, so byte order does not matter here.
std::array<std::uint64_t, 2> fletcher_sums(Bytes bytes) {
  constexpr std::size_t lanes = 16;       // lanes are summed separately, so that the loop vectorises
  constexpr std::size_t most_rows = 256;  // the sums of sums of this many rows fit 32 bits
  using Row = std::array<std::uint16_t, lanes>;
  std::uint64_t sum = 0;
  std::uint64_t sum_of_sums = 0;
  while (const std::size_t rows = std::min(most_rows, bytes.size() / sizeof(Row))) {
    std::array<std::uint32_t, lanes> lane_sums{};
    std::array<std::uint32_t, lanes> lane_sums_of_sums{};
    for (std::size_t row = 0; row < rows; ++row) {
      Row words;
      std::memcpy(&words, &bytes[row * sizeof(Row)], sizeof(Row));
      for (std::size_t lane = 0; lane < lanes; ++lane)
        lane_sums_of_sums[lane] += lane_sums[lane] += words[lane];
    }
    sum_of_sums += rows * lanes * sum;
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      sum += lane_sums[lane];
      sum_of_sums += lanes * lane_sums_of_sums[lane] - lane * lane_sums[lane];
    }
    sum %= fletcher_modulus;
    sum_of_sums %= fletcher_modulus;
    bytes = bytes.subspan(rows * sizeof(Row));
  }
  Row rest{};
  std::memcpy(&rest, bytes.data(), bytes.size());
  for (std::size_t i = 0; 2 * i < bytes.size(); ++i) sum_of_sums += sum += rest[i];
  return {sum % fletcher_modulus, sum_of_sums % fletcher_modulus};
}

Bytes without_checksum(Bytes chunk) {
  if (chunk.size() < checksum_bytes) throw InputError("it is too short for its checksum");
  const Bytes payload = chunk.first(chunk.size() - checksum_bytes);
  const auto* stored = reinterpret_cast<const unsigned char*>(chunk.last(checksum_bytes).data());
  const auto read_with = [&](std::uint16_t (*load)(const unsigned char*)) {
    return std::array{load(stored) % fletcher_modulus, load(stored + 2) % fletcher_modulus};
  };
  // HDF5 before 1.6.3 swapped the bytes of each sum, and later versions still accept that form.
  if (const auto sums = fletcher_sums(payload);
      sums != read_with(boost::endian::load_little_u16) && sums != read_with(boost::endian::load_big_u16))
    throw InputError("its Fletcher-32 checksum does not match");
  return payload;
}

Bytes inflate(Bytes chunk, Bytes room) {
  thread_local const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  std::size_t size = 0;
  if (libdeflate_zlib_decompress(inflater.get(), chunk.data(), chunk.size(), room.data(), room.size(),
                                 &size) != LIBDEFLATE_SUCCESS)
    throw InputError("gzip cannot decode it");
  return room.first(size);
}

/// The width is a constant so that the loop vectorises.
template <std::size_t width>
void interleave(const std::byte* __restrict planes, std::size_t count, std::byte* __restrict out) {
  for (std::size_t value = 0; value < count; ++value) {
    for (std::size_t byte = 0; byte < width; ++byte) out[value * width + byte] = planes[byte * count + value];
  }
}

/// Undoes the shuffle filter, which stores all first bytes, then all second bytes, and any remainder last.
Bytes unshuffle(Bytes chunk, std::size_t width, Bytes out) {
  const auto interleave_all = width == 2 ? interleave<2> : width == 4 ? interleave<4> : interleave<8>;
  interleave_all(chunk.data(), chunk.size() / width, out.data());
  std::ranges::copy(chunk.last(chunk.size() % width), out.last(chunk.size() % width).begin());
  return out;
}

bool shuffles_whole_values(hid_t storage, std::size_t value_bytes) {
  std::size_t count = 1;
  unsigned width = 0;
  H5Pget_filter_by_id2(storage, H5Z_FILTER_SHUFFLE, nullptr, &count, &width, 0, nullptr, nullptr);
  return width == value_bytes && std::has_single_bit(width) && width <= 8;
}

}  // namespace

std::optional<GzipPipeline> GzipPipeline::of(const Hdf5Array& array) {
  GzipPipeline pipeline;
  for (const Filter& filter : array.filters()) pipeline.filters_.push_back(filter.number);
  const auto has = [&](int filter) { return std::ranges::count(pipeline.filters_, filter) > 0; };
  const std::array known{H5Z_FILTER_DEFLATE, H5Z_FILTER_SHUFFLE, H5Z_FILTER_FLETCHER32};
  if (!has(H5Z_FILTER_DEFLATE) || std::ranges::count_if(known, has) != std::ssize(pipeline.filters_))
    return std::nullopt;

  ErrorTrap trap;
  const Hdf5Id storage(H5Dget_create_plist(array.id()));
  unsigned options = 0;  // HDF5's only chunk option leaves the chunks at the edges unfiltered
  if (H5Pget_chunk_opts(storage, &options) < 0 || options != 0 || array.chunk().empty()) return std::nullopt;
  pipeline.value_bytes_ = H5Tget_size(array.type());
  pipeline.chunk_bytes_ = element_count(array.chunk()) * pipeline.value_bytes_;
  if (has(H5Z_FILTER_SHUFFLE) && !shuffles_whole_values(storage, pipeline.value_bytes_)) return std::nullopt;
  return pipeline;
}

std::span<std::byte> GzipPipeline::decode(std::span<std::byte> chunk, std::uint32_t skipped,
                                          Scratch& scratch) const {
  for (std::size_t i = filters_.size(); i-- > 0;) {
    if ((skipped >> i & 1U) != 0) continue;
    if (filters_[i] == H5Z_FILTER_FLETCHER32) chunk = without_checksum(chunk);
    if (filters_[i] == H5Z_FILTER_DEFLATE)
      chunk = inflate(chunk, scratch.next(chunk_bytes_ + checksum_bytes));
    if (filters_[i] == H5Z_FILTER_SHUFFLE && value_bytes_ > 1)
      chunk = unshuffle(chunk, value_bytes_, scratch.next(chunk.size()));
  }
  if (chunk.size() != chunk_bytes_)
    throw InputError("expected {} bytes, found {}", chunk_bytes_, chunk.size());
  return chunk;
}

}  // namespace shardtrain
