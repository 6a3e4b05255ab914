#include "lib/plan/data_fingerprint.hpp"

#include <algorithm>
#include <format>
#include <span>

#include "lib/plan/setup.hpp"

namespace shardtrain {
namespace {

std::string describe_samples(const DataIndex& index, Range samples) {
  samples = {index.stored_number(samples.first), index.stored_number(samples.last - 1) + 1};
  const IndexedFile& first = index.file_holding(samples.first);
  const IndexedFile& last = index.file_holding(samples.last - 1);
  return std::format("{}, row {} to {}row {}", first.path, samples.first - first.first_sample,
                     &first == &last ? "" : last.path + ", ", samples.last - 1 - last.first_sample);
}

}  // namespace

std::vector<Probe> probes_of(const DataIndex& index) {
  constexpr int64_t most_bytes = 64 << 20;
  constexpr int64_t most_decoded_bytes = 256 << 20;
  constexpr int64_t most_samples = 1 << 20;
  if (index.columns.empty()) return {};
  const int64_t affordable = std::min(most_bytes / index.sample_bytes(), most_samples);
  const int64_t chunks = most_decoded_bytes / (index.files.front().chunk_samples * index.sample_bytes());
  const int64_t count = std::clamp<int64_t>(
      index.samples() <= affordable ? index.samples() : std::min(chunks, index.samples()), 1, 64);

  std::vector<Probe> probes;
  for (int64_t i = 0; i < count; ++i) {
    const Range part = even_part(index.samples(), count, i);
    probes.push_back(
        {{{part.first,
           std::min(part.last, part.first + std::max<int64_t>(1, divide_up(affordable, count)))}}});
  }
  const auto files = std::ssize(index.files);
  const int64_t rows =
      std::min<int64_t>(most_decoded_bytes / files / index.columns.back().sample_bytes(), 64);
  if (index.samples() <= affordable || rows == 0) return probes;

  const int64_t groups = std::min<int64_t>(files, 64);
  for (int64_t group = 0; group < groups; ++group) {
    Probe probe{.reads_inputs = false};
    const Range members = even_part(files, groups, group);
    for (const IndexedFile& file : std::span(index.files).subspan(members.first, members.size())) {
      const Range run{index.samples_before(file.first_sample),
                      index.samples_before(file.first_sample + std::min(rows, file.samples))};
      if (run.size() > 0) probe.samples.push_back(run);
    }
    if (!probe.samples.empty()) probes.push_back(probe);
  }
  return probes;
}

std::optional<std::string> reconcile(DataFingerprint& known, const DataFingerprint& seen,
                                     const Setup& setup) {
  for (const auto& [split, hashes] : seen) {
    const DataIndex& index = setup.index(Json(split));
    std::vector<std::string>& earlier = known[split];
    earlier.resize(hashes.size());
    for (std::size_t i = 0; i < hashes.size(); ++i) {
      if (earlier[i].empty()) earlier[i] = hashes[i];
      if (earlier[i] == hashes[i]) continue;
      const std::vector<Range> runs = probes_of(index).at(i).samples;
      return describe_samples(index, {runs.front().first, runs.back().last});
    }
  }
  return std::nullopt;
}

}  // namespace shardtrain
