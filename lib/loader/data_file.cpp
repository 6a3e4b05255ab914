#include "lib/loader/data_file.hpp"

#include <cstring>

#include "lib/base/activity.hpp"
#include "lib/loader/decoders.hpp"
#include "lib/loader/hdf5/file.hpp"
#include "lib/loader/plugin/plugin_file.hpp"

namespace shardtrain {
namespace {

constexpr int64_t usual_read_bytes = 1 << 20;
constexpr int64_t largest_read_bytes = 256 << 20;  // applies only within one row of chunks

/// Returns whether the read that covers `rows` should grow to cover `row` too.
bool joins(Range rows, int64_t row, int64_t chunk_rows, int64_t sample_bytes) {
  const int64_t bytes = (row + 1 - rows.first) * sample_bytes;
  const int64_t chunks_ahead = row / chunk_rows - (rows.last - 1) / chunk_rows;
  if (chunks_ahead == 0) return bytes <= largest_read_bytes;
  const bool skips_a_chunk = chunk_rows > 1 && chunks_ahead > 1;
  return !skips_a_chunk && (row - rows.last) * sample_bytes <= largest_gap_bytes && bytes <= usual_read_bytes;
}

}  // namespace

Destination Destination::take(std::size_t count) {
  Destination front = *this;
  front.picks = picks.first(count);
  picks = picks.subspan(count);
  return front;
}

void Samples::scatter(Destination destination, Decoders& decoders) {
  const int64_t bytes = element_count(layout_.shape) * size_of(destination.type);
  const std::span<const Pick>& rest = destination.picks;
  while (!rest.empty() && !decoders.is_stopped()) {
    Range rows{rest.front().row, rest.front().row + 1};
    std::size_t count = 1;
    for (; count < rest.size() && joins(rows, rest[count].row, layout_.chunk_rows, bytes); ++count)
      rows.last = rest[count].row + 1;

    // A sample that is read alone, as a large one always is, goes straight to its slot.
    const Destination run = destination.take(count);
    const std::span<std::byte> landing = count > 1 ? decoders.scratch().anew(rows.size() * bytes)
                                                   : std::span(run.place_of(run.picks.front()), bytes);
    read(rows, run.type, landing.data());
    note_activity();
    run.inspect(landing);
    if (count == 1) continue;
    for (const Pick& pick : run.picks)
      std::memcpy(run.place_of(pick), &landing[(pick.row - rows.first) * bytes], bytes);
  }
}

std::unique_ptr<DataFile> open_data_file(const DataConfig& data, const std::string& path) {
  return data.plugin ? open_with_plugin(*data.plugin, path) : open_hdf5_data(path);
}

}  // namespace shardtrain
