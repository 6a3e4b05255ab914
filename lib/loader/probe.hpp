#pragma once

#include "lib/plan/data_fingerprint.hpp"

namespace shardtrain {

/// Hashes the probes' samples. Throws an InputError for a bad label, or a non-finite value in validation.
DataFingerprint fingerprint_data(const Setup& setup);

}  // namespace shardtrain
