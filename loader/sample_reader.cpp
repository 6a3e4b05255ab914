#include "loader/sample_reader.hpp"

#include <algorithm>
#include <cstring>

#include "common/activity.hpp"
#include "common/error.hpp"
#include "loader/column.hpp"

namespace shardtrain {
namespace {

constexpr int64_t usual_read_bytes = 4 << 20;
constexpr int64_t largest_read_bytes = 256 << 20;  // reached only within one row of chunks
constexpr int64_t largest_gap_bytes = 4096;        // reading across this is cheaper than another call

/// Whether the read that covers `rows` should grow to cover `row` too.
bool joins(Range rows, int64_t row, int64_t chunk_rows, int64_t sample_bytes) {
  const int64_t bytes = (row + 1 - rows.first) * sample_bytes;
  const int64_t chunks_ahead = row / chunk_rows - (rows.last - 1) / chunk_rows;
  if (chunks_ahead == 0) return bytes <= largest_read_bytes;
  const bool skips_a_chunk = chunk_rows > 1 && chunks_ahead > 1;
  return !skips_a_chunk && (row - rows.last) * sample_bytes <= largest_gap_bytes && bytes <= usual_read_bytes;
}

}  // namespace

SampleReader::SampleReader(const Setup& setup, Split split, std::optional<Range> columns)
    : data_(&setup.config.data), index_(&setup.index(split)) {
  const Range wanted = columns.value_or(Range{0, std::ssize(index_->columns)});
  for (int64_t column = wanted.first; column < wanted.last; ++column) {
    configs_.push_back(setup.column(split, column));
    columns_.push_back(index_->columns[column]);
    checks_.emplace_back(setup, split, column);
  }
}

SampleBuffer SampleReader::read(const std::vector<int64_t>& samples, const std::stop_token& stop) {
  std::vector<Pick> picks;
  picks.reserve(samples.size());
  for (const int64_t sample : samples) picks.push_back({index_->stored_number(sample), std::ssize(picks)});
  std::ranges::sort(picks, {}, &Pick::row);

  SampleBuffer buffer(columns_, std::ssize(samples));
  for (std::span<Pick> rest = picks; !rest.empty() && !stop.stop_requested();) {
    const IndexedFile& file = index_->file_holding(rest.front().row);
    const std::span<Pick> in_file(
        rest.begin(), std::ranges::lower_bound(rest, file.first_sample + file.samples, {}, &Pick::row));
    rest = rest.subspan(in_file.size());
    for (Pick& pick : in_file) pick.row -= file.first_sample;

    for (std::size_t column = 0; column < checks_.size(); ++column) {
      // Opened for each visit, so that its chunk cache does not stay in memory.
      const StoredColumn& stored = columns_[column];
      const std::unique_ptr<Samples> source = open_column(open(file.path), configs_[column], stored);
      const Samples::Layout& found = source->layout();
      if (found.rows != file.samples || found.shape != stored.shape ||
          common_type(found.type, stored.type) != stored.type)
        throw InputError("{} has changed since the run began", found.label);
      read_column(*source, column, in_file, buffer, stop);
    }
    open(file.path).require_whole();
  }
  return buffer;
}

const DataFile& SampleReader::open(const std::string& path) {
  const auto found = std::ranges::find(open_files_, path, &DataFile::path);
  if (found != open_files_.end()) {
    open_files_.splice(open_files_.begin(), open_files_, found);
  } else {
    if (open_files_.size() == most_open_files) open_files_.pop_back();
    open_files_.push_front(open_data_file(*data_, path));
  }
  return *open_files_.front();
}

void SampleReader::read_column(Samples& source, std::size_t column, std::span<const Pick> picks,
                               const SampleBuffer& buffer, const std::stop_token& stop) {
  const StoredColumn& stored = columns_[column];
  const int64_t bytes = stored.sample_bytes();
  while (!picks.empty() && !stop.stop_requested()) {
    Range rows{picks.front().row, picks.front().row + 1};
    std::size_t count = 1;
    for (; count < picks.size() && joins(rows, picks[count].row, source.layout().chunk_rows, bytes);
         ++count) {
      rows.last = picks[count].row + 1;
    }
    // A lone sample, as a large one always is, goes straight to its slot.
    if (count > 1) staging_.resize(std::max<std::size_t>(staging_.size(), rows.size() * bytes));
    std::byte* const landing = count > 1 ? staging_.data() : buffer.at(column, picks.front().slot);
    source.read(rows, stored.type, landing);
    note_activity();

    for (const Pick& pick : picks.first(count)) {
      const std::byte* sample = landing + (pick.row - rows.first) * bytes;
      if (const auto fault = checks_[column].fault_in(sample))
        buffer.faults().emplace(pick.slot, ValueFault{fault->kind,
                                                      std::format("{}, row {}: {}", source.layout().label,
                                                                  pick.row, fault->message),
                                                      column});
      if (count > 1) std::memcpy(buffer.at(column, pick.slot), sample, bytes);
    }
    picks = picks.subspan(count);
  }
}

}  // namespace shardtrain
