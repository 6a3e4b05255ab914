#pragma once

#include "lib/plan/data_fingerprint.hpp"

namespace shardtrain {

/// Throws an InputError for a bad label among the samples that it reads, and for any bad value in validation.
DataFingerprint fingerprint_data(const Setup& setup);

}  // namespace shardtrain
