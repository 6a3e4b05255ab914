#include "averager/dense/early_sums.hpp"

#include <algorithm>

#include "lib/base/host.hpp"

namespace shardtrain {

void EarlySums::open_inputs(const MergeRequest& request, const fs::path& base) {
  const std::size_t known = files.inputs().size();
  std::vector<fs::path> paths;
  for (const std::string& name : std::span(request.inputs).subspan(known)) paths.push_back(base / name);
  files.add(paths, std::span(request.samples).subspan(known), request);
}

void EarlySums::fold(const MergeRequest& request, const std::function<bool()>& goes_on, int part, int parts) {
  std::vector<Slice> slices;
  for (std::size_t number = 0; number < files.tensors().size(); ++number) {
    const auto& [entry, rule, base, is_changed] = files.tensors()[number];
    if (!is_changed) continue;
    std::ranges::copy(cut_into_slices(number, entry, rule, request.outer.orthogonalize == true),
                      std::back_inserter(slices));
  }
  const bool is_file_due = files.inputs().size() >= inputs_in_file + inputs_per_file_pass;
  const Range own = even_part(std::ssize(slices), parts, part);
  SliceSum sum;
  SliceSum::Buffers buffers;
  std::vector<Slice> rest;
  for (const Slice& slice : std::span(slices).subspan(own.first, own.size())) {
    const StoredSums::Place place = sums.place_of(slice);
    if (place == StoredSums::Place::none || (place == StoredSums::Place::file && !is_file_due)) {
      rest.push_back(slice);
      continue;
    }
    sums.take(slice, sum);
    sum.catch_up(files, slice, buffers, [&](std::size_t source, int64_t offset, auto bytes) {
      files.sources()[source].verify(offset, bytes);
    });
    sums.put(slice, sum);
    if (!goes_on()) return;
  }
  if (is_file_due) inputs_in_file = files.inputs().size();
  if (rest.empty()) cached_bytes = 0;
  for (const MergeInputs::Input& input : std::span(files.inputs()).subspan(folded_inputs)) {
    if (!read_ahead(input, rest, goes_on)) break;
  }
  folded_inputs = files.inputs().size();
}

bool EarlySums::read_ahead(const MergeInputs::Input& input, const std::vector<Slice>& slices,
                           const std::function<bool()>& goes_on) {
  // What the page cache cannot keep would be read twice.
  const auto most_bytes = static_cast<int64_t>(host_memory() / 4);
  return std::ranges::all_of(slices, [&](const Slice& slice) {
    const Range bytes = stored_bytes(input, slice);
    cached_bytes += bytes.size();
    if (cached_bytes > most_bytes) return false;
    files.sources()[input.source].read_ahead(bytes);
    return goes_on();
  });
}

}  // namespace shardtrain
