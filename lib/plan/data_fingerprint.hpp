#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/plan/data_index.hpp"
#include "lib/plan/stream.hpp"

// Tells other data of the same sizes, at a cost that does not grow with the data.
namespace shardtrain {

/// For each split that has been seen, a hash of each of its probes. The hash is empty where a probe holds a
/// bad value, so that mending that is no change.
using DataFingerprint = std::map<std::string, std::vector<std::string>>;

struct Probe {
  std::vector<Range> samples;
  bool reads_inputs = true;
};

/// Up to 64 runs of samples, evenly spread, which cover all of a small data set. For a larger one, up to 64
/// more probes follow, with the first targets of every file.
std::vector<Probe> probes_of(const DataIndex& index);

/// Adds to `known` what it lacks of `seen`. Returns where the two disagree, if they do.
std::optional<std::string> reconcile(DataFingerprint& known, const DataFingerprint& seen, const Setup& setup);

}  // namespace shardtrain
