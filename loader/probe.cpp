#include "loader/probe.hpp"

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader/sample_reader.hpp"

namespace shardtrain {
namespace {

std::string hash_of(const SampleBuffer& samples, Range slots) {
  if (samples.faults().lower_bound(slots.first) != samples.faults().lower_bound(slots.last)) return "";
  std::string hashes;
  for (std::size_t column = 0; column < samples.columns(); ++column) {
    hashes += fingerprint({reinterpret_cast<const char*>(samples.at(column, slots.first)),
                           static_cast<std::size_t>(slots.size() * samples.sample_bytes(column))});
  }
  return fingerprint(hashes);
}

/// Hashes the probes that do, or do not, read inputs. They are read together, so that no chunk is decoded
/// twice.
void add_hashes(const Setup& setup, Split split, bool reads_inputs, DataFingerprint& fingerprints) {
  std::vector<int64_t> numbers;
  std::vector<Range> slots;
  for (const Probe& probe : probes_of(setup.index(split))) {
    if (probe.reads_inputs != reads_inputs) continue;
    const auto first = std::ssize(numbers);
    for (const Range& run : probe.samples) {
      for (int64_t number = run.first; number < run.last; ++number) numbers.push_back(number);
    }
    slots.push_back({first, std::ssize(numbers)});
  }
  if (numbers.empty()) return;

  const auto columns = std::ssize(setup.index(split).columns);
  const SampleBuffer samples =
      SampleReader(setup, split, Range{reads_inputs ? 0 : columns - 1, columns}).read(numbers);
  for (const auto& [slot, fault] : samples.faults()) {
    if (setup.config.worker) break;  // which deals with the values itself
    if (fault.kind == ValueFault::Kind::label ||
        (fault.kind == ValueFault::Kind::non_finite && split == Split::valid))
      throw InputError("{}", fault.message);
  }
  for (const Range& probe : slots) fingerprints[Json(split)].push_back(hash_of(samples, probe));
}

}  // namespace

DataFingerprint fingerprint_data(const Setup& setup) {
  DataFingerprint fingerprints;
  for (const Split split : {Split::train, Split::valid}) {
    for (const bool reads_inputs : {true, false}) add_hashes(setup, split, reads_inputs, fingerprints);
  }
  return fingerprints;
}

}  // namespace shardtrain
