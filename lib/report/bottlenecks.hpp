#pragma once

#include <string>
#include <vector>

#include "lib/plan/setup.hpp"
#include "lib/report/history/history.hpp"

namespace shardtrain {

/// Something that held a run back, and what to try.
struct Finding {
  std::string cause;
  std::string advice;  ///< Settings are in backquotes.
};

/// The weightiest first. May be empty.
std::vector<Finding> find_bottlenecks(const Setup& setup, const History& history);

/// "81% compute, 12% waiting for the merge, 7% start-up"
std::string describe_shares(const PhaseSeconds& totals);

}  // namespace shardtrain
