#include "lib/loader/sample_reader.hpp"

#include <algorithm>
#include <atomic>
#include <boost/sort/spreadsort/integer_sort.hpp>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/loader/column.hpp"
#include "lib/loader/decoders.hpp"

namespace shardtrain {
namespace {

int decode_threads_for(const Config& config) {
  constexpr int most_unasked = 16;
  return config.data.decode_threads.value_or(
      std::min(config.launch.threads.value_or(allowed_cpus()), most_unasked));
}

/// A row repeats where train.steps_per_epoch joins two passes, but a file reads each row once. Keeps the
/// earliest of each row's sorted picks, and returns the slots to copy from and to.
std::vector<std::pair<int64_t, int64_t>> remove_repeats(std::vector<Pick>& picks) {
  std::vector<std::pair<int64_t, int64_t>> repeats;
  auto kept = picks.begin();
  for (auto first = picks.begin(); first != picks.end();) {
    const auto last =
        std::find_if(first, picks.end(), [&](const Pick& pick) { return pick.row != first->row; });
    const Pick earliest = *std::ranges::min_element(first, last, {}, &Pick::slot);
    for (; first != last; ++first) {
      if (first->slot != earliest.slot) repeats.emplace_back(earliest.slot, first->slot);
    }
    *kept++ = earliest;
  }
  picks.erase(kept, picks.end());
  return repeats;
}

}  // namespace

/// The read of one column from one file.
struct SampleReader::Visit {
  std::size_t column;
  std::span<const Pick> picks;
  std::string label;
  std::atomic<bool> is_suspect = false;  ///< Some values failed the quick check.
};

SampleReader::SampleReader(const Setup& setup, Split split, std::optional<Range> columns)
    : data_(&setup.config.data),
      index_(&setup.index(split)),
      decode_threads_(decode_threads_for(setup.config)) {
  const Range wanted = columns.value_or(Range{0, std::ssize(index_->columns)});
  for (int64_t column = wanted.first; column < wanted.last; ++column) {
    configs_.push_back(setup.column(split, column));
    columns_.push_back(index_->columns[column]);
    checks_.emplace_back(setup, split, column);
  }
}

SampleBuffer SampleReader::read(const std::vector<int64_t>& samples, const std::stop_token& stop) {
  std::vector<Pick> picks = picks_for(samples);
  const std::vector<std::pair<int64_t, int64_t>> repeats = remove_repeats(picks);
  SampleBuffer buffer(columns_, std::ssize(samples));
  std::deque<Visit> visits;
  Decoders decoders(decode_threads_, stop);  // declared last, as its jobs use the other variables
  for (std::span<Pick> rest = picks; !rest.empty() && !stop.stop_requested();) {
    const IndexedFile& file = index_->file_holding(rest.front().row);
    const std::span<Pick> in_file(
        rest.begin(), std::ranges::lower_bound(rest, file.first_sample + file.samples, {}, &Pick::row));
    rest = rest.subspan(in_file.size());
    for (Pick& pick : in_file) pick.row -= file.first_sample;

    for (std::size_t column = 0; column < checks_.size(); ++column)
      start(visits.emplace_back(column, in_file), file, buffer, decoders);
    open(file.path).require_whole();
  }
  decoders.finish();
  for (const auto& [from, to] : repeats) {
    for (std::size_t column = 0; column < buffer.columns(); ++column)
      std::copy_n(buffer.at(column, from), buffer.sample_bytes(column), buffer.at(column, to));
  }
  for (const Visit& visit : visits) {
    if (visit.is_suspect && !stop.stop_requested()) note_faults(visit, buffer);
  }
  return buffer;
}

std::vector<Pick> SampleReader::picks_for(const std::vector<int64_t>& samples) const {
  std::vector<Pick> picks;
  picks.reserve(samples.size());
  for (const int64_t sample : samples) picks.push_back({index_->stored_number(sample), std::ssize(picks)});
  boost::sort::spreadsort::integer_sort(
      picks.begin(), picks.end(), [](const Pick& pick, unsigned bits) { return pick.row >> bits; },
      [](const Pick& a, const Pick& b) { return a.row < b.row; });
  return picks;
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

void SampleReader::start(Visit& visit, const IndexedFile& file, const SampleBuffer& buffer,
                         Decoders& decoders) {
  // The column is reopened for each visit, so that its chunk cache does not stay in memory.
  const StoredColumn& stored = columns_[visit.column];
  const std::unique_ptr<Samples> source = open_column(open(file.path), configs_[visit.column], stored);
  const Samples::Layout& found = source->layout();
  if (found.rows != file.samples || found.shape != stored.shape ||
      common_type(found.type, stored.type) != stored.type)
    throw InputError("{} has changed since the run began", found.label);

  visit.label = found.label;
  const auto inspect = [&visit, &check = checks_[visit.column]](std::span<const std::byte> values) {
    if (!visit.is_suspect && !check.are_plainly_fine(values)) visit.is_suspect = true;
  };
  source->scatter({visit.picks, stored.type, buffer.at(visit.column, 0), stored.sample_bytes(), inspect},
                  decoders);
}

void SampleReader::note_faults(const Visit& visit, const SampleBuffer& buffer) const {
  for (const Pick& pick : visit.picks) {
    const std::optional<ValueFault> fault =
        checks_[visit.column].fault_in(buffer.at(visit.column, pick.slot));
    if (!fault) continue;
    const std::string message = std::format("{}, row {}: {}", visit.label, pick.row, fault->message);
    buffer.faults().emplace(pick.slot, ValueFault{fault->kind, message, visit.column});
  }
}

}  // namespace shardtrain
