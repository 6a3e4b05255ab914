#pragma once

#include <functional>
#include <vector>

#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Measures the inputs that are standardized, over all training samples or, of more than 2^28 values, over
/// that many from all over the data. The outcome does not depend on how they are stored. Calls
/// `between_reads`, which may throw.
/// Start weights that bring statistics keep those, so that the model goes on seeing what it has learnt from.
std::vector<Statistics> measure_inputs(const Setup& setup, const std::function<void()>& between_reads);

}  // namespace shardtrain
