#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/plan/data_index.hpp"
#include "lib/plan/stream.hpp"

// A fingerprint detects different data of the same sizes, at a cost that does not grow with the data.
namespace shardtrain {

/// Holds a hash of each probe, for each split that has been read. The hash is empty if the probe holds a bad
/// value, so that fixing the value does not count as a change.
using DataFingerprint = std::map<std::string, std::vector<std::string>>;

struct Probe {
  std::vector<Range> samples;
  bool reads_inputs = true;
};

/// Returns up to 64 evenly spread runs of samples, which cover all of a small data set. For a larger data
/// set, up to 64 more probes follow, which hold the first targets of every file.
std::vector<Probe> probes_of(const DataIndex& index);

/// Adds to `known` the hashes that only `seen` has. Returns the first rows where they disagree, if any.
std::optional<std::string> reconcile(DataFingerprint& known, const DataFingerprint& seen, const Setup& setup);

}  // namespace shardtrain
