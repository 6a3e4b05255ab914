#pragma once

#include <string>
#include <vector>

#include "tests/simulation/history.hpp"

namespace shardtrain::simulation {

std::vector<std::string> fault_kinds();
/// Has a fault of this kind strike at some time in `history`, which notes whether it did.
void schedule_fault(History& history, const std::string& kind);

}  // namespace shardtrain::simulation
