#include "lib/loader/hdf5/gzip_chunks.hpp"

#include <cstring>

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

herr_t read_stored(hid_t dataset, const hsize_t* origin, std::uint32_t* skipped_filters,
                   std::span<std::byte> out) {
#if H5_VERSION_GE(2, 0, 0)
  std::size_t size = out.size();
  return H5Dread_chunk2(dataset, H5P_DEFAULT, origin, skipped_filters, out.data(), &size);
#else
  return H5Dread_chunk(dataset, H5P_DEFAULT, origin, skipped_filters, out.data());
#endif
}

/// Passes a small size to `use` as a constant, so that a copy is one instruction rather than a call.
template <class Use>
void with_size(std::size_t bytes, const Use& use) {
  switch (bytes) {
    case 1: return use(std::integral_constant<std::size_t, 1>());
    case 2: return use(std::integral_constant<std::size_t, 2>());
    case 4: return use(std::integral_constant<std::size_t, 4>());
    case 8: return use(std::integral_constant<std::size_t, 8>());
    default: return use(bytes);
  }
}

}  // namespace

std::shared_ptr<const GzipChunks> GzipChunks::of(const Hdf5Array& array, std::optional<std::size_t> axis,
                                                 const Packing& packing) {
  const std::optional<GzipPipeline> pipeline = GzipPipeline::of(array);
  if (!pipeline) return nullptr;
  const std::optional<NumberFormat> format = NumberFormat::of(array.type());
  return format ? std::make_shared<GzipChunks>(array, axis, packing, *pipeline, *format) : nullptr;
}

GzipChunks::GzipChunks(const Hdf5Array& array, std::optional<std::size_t> axis, Packing packing,
                       GzipPipeline pipeline, NumberFormat format)
    : label_(array.label()),
      shape_(array.shape()),
      chunk_(array.chunk()),
      chunk_strides_(chunk_.size()),
      axis_(axis),
      packing_(std::move(packing)),
      pipeline_(std::move(pipeline)),
      format_(format) {
  int64_t stride = 1;
  for (std::size_t i = chunk_.size(); i-- > 0; stride *= chunk_[i]) {
    chunk_strides_[i] = stride;
    if (i != axis_) sample_axes_.push_back(i);
  }
  if (axis_ > 0) std::ranges::reverse(sample_axes_);
}

bool GzipChunks::fetch(hid_t dataset, const Destination& destination, Decoders& decoders) const {
  ErrorTrap trap;
  const std::vector<Origin> origins = chunks_holding(destination.picks.front().row);
  const hsize_t largest_plausible = 2 * pipeline_.chunk_bytes() + 1024;
  std::vector<hsize_t> sizes(origins.size());
  for (std::size_t i = 0; i < origins.size(); ++i) {
    // H5Dget_chunk_info_by_coord would give the address too, but walks through all the earlier chunks.
    if (H5Dget_chunk_storage_size(dataset, origins[i].data(), &sizes[i]) < 0 || sizes[i] == 0 ||
        sizes[i] > largest_plausible)
      return false;
  }
  decoders.expect_chunks_of(pipeline_.chunk_bytes());
  for (std::size_t i = 0; i < origins.size() && !decoders.is_stopped(); ++i) {
    const auto room = std::make_shared_for_overwrite<std::byte[]>(sizes[i]);  // NOLINT(*-avoid-c-arrays)
    const std::span stored(room.get(), sizes[i]);
    std::uint32_t skipped = 0;
    if (read_stored(dataset, origins[i].data(), &skipped, stored) < 0) trap.fail(cannot_read(origins[i]));
    decoders.add([self = shared_from_this(), origin = origins[i], room, stored, skipped, destination](
                     Scratch& scratch) { self->decode(origin, stored, skipped, destination, scratch); });
  }
  return true;
}

std::vector<GzipChunks::Origin> GzipChunks::chunks_holding(int64_t row) const {
  std::vector<Origin> origins{Origin(shape_.size())};
  if (axis_) origins.front()[*axis_] = row - row % chunk_[*axis_];
  for (const std::size_t axis : sample_axes_) {
    const std::size_t count = origins.size();
    for (int64_t start = chunk_[axis]; start < shape_[axis]; start += chunk_[axis]) {
      for (std::size_t i = 0; i < count; ++i) origins.emplace_back(origins[i])[axis] = start;
    }
  }
  return origins;
}

std::string GzipChunks::cannot_read(const Origin& origin) const {
  const auto first = static_cast<int64_t>(axis_ ? origin[*axis_] : 0);
  return std::format("{}: cannot read rows {} to {}", label_, first,
                     axis_ ? std::min(first + chunk_[*axis_], shape_[*axis_]) - 1 : 0);
}

GzipChunks::Moves GzipChunks::moves_for(const Origin& origin) const {
  Moves moves{.offsets = {{0, 0}}};
  int64_t sample_stride = 1;
  for (const std::size_t axis : sample_axes_) {
    const auto start = static_cast<int64_t>(origin[axis]);
    const int64_t extent = std::min(chunk_[axis], shape_[axis] - start);
    for (auto& [in_chunk, in_sample] : moves.offsets) in_sample += start * sample_stride;
    if (chunk_strides_[axis] == moves.length && sample_stride == moves.length) {
      moves.length *= extent;
    } else {
      const std::size_t count = moves.offsets.size();
      for (int64_t step = 1; step < extent; ++step) {
        for (std::size_t i = 0; i < count; ++i) {
          const auto [in_chunk, in_sample] = moves.offsets[i];
          moves.offsets.emplace_back(in_chunk + step * chunk_strides_[axis],
                                     in_sample + step * sample_stride);
        }
      }
    }
    sample_stride *= shape_[axis];
  }
  return moves;
}

void GzipChunks::decode(const Origin& origin, std::span<std::byte> chunk, std::uint32_t skipped_filters,
                        const Destination& destination, Scratch& scratch) const {
  try {
    chunk = pipeline_.decode(chunk, skipped_filters, scratch);
  } catch (const InputError& error) {
    throw InputError("{}: a chunk is damaged: {}", cannot_read(origin), error.what());
  }
  chunk = format_.convert(chunk, destination.type, scratch);
  packing_.unpack(destination.type, chunk);
  destination.inspect(chunk);

  const Moves moves = moves_for(origin);
  const int64_t value_bytes = size_of(destination.type);
  const auto first_row = static_cast<int64_t>(axis_ ? origin[*axis_] : 0);
  const int64_t row_bytes = axis_ ? chunk_strides_[*axis_] * value_bytes : 0;
  with_size(moves.length * value_bytes, [&](auto bytes) {
    for (const Pick& pick : destination.picks) {
      const std::byte* row = &chunk[(pick.row - first_row) * row_bytes];
      std::byte* sample = destination.place_of(pick);
      for (const auto& [in_chunk, in_sample] : moves.offsets)
        std::memcpy(sample + in_sample * value_bytes, row + in_chunk * value_bytes, bytes);
    }
  });
}

}  // namespace shardtrain
