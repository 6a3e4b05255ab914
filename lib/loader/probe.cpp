#include "lib/loader/probe.hpp"

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/sample_reader.hpp"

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

void refuse_faults(const SampleBuffer& samples, Split split) {
  for (const auto& [slot, fault] : samples.faults()) {
    if (fault.kind == ValueFault::Kind::label ||
        (fault.kind == ValueFault::Kind::non_finite && split == Split::valid))
      throw InputError("{}", fault.message);
  }
}

/// Hashes the probes whose `reads_inputs` equals the argument. Reads them a buffer at a time, so that a chunk
/// is decoded no more often than in training.
void add_hashes(const Setup& setup, Split split, bool reads_inputs, DataFingerprint& fingerprints) {
  const DataIndex& index = setup.index(split);
  std::vector<Probe> probes = probes_of(index);
  std::erase_if(probes, [&](const Probe& probe) { return probe.reads_inputs != reads_inputs; });
  if (probes.empty()) return;

  const auto columns = std::ssize(index.columns);
  const int64_t capacity = buffer_samples(index, setup.config.data);
  SampleReader reader(setup, split, Range{reads_inputs ? 0 : columns - 1, columns});
  for (auto probe = probes.begin(); probe != probes.end();) {
    std::vector<int64_t> numbers;
    std::vector<Range> slots;
    for (; probe != probes.end() && std::ssize(numbers) < capacity; ++probe) {
      const auto first = std::ssize(numbers);
      for (const Range& run : probe->samples) {
        for (int64_t number = run.first; number < run.last; ++number) numbers.push_back(number);
      }
      slots.push_back({first, std::ssize(numbers)});
    }
    const SampleBuffer samples = reader.read(numbers);
    if (!setup.config.worker) refuse_faults(samples, split);  // worker.command checks the values itself
    for (const Range& hashed : slots) fingerprints[Json(split)].push_back(hash_of(samples, hashed));
  }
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
