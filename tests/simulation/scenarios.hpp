#pragma once

#include <map>
#include <string>

#include "tests/simulation/history.hpp"

namespace shardtrain::simulation {

/// Scripted histories, by name. Each checks how the product gets through, and not only that it does.
const std::map<std::string, void (*)(History&)>& scenarios();

}  // namespace shardtrain::simulation
