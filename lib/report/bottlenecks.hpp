#pragma once

#include <string>
#include <vector>

#include "lib/plan/setup.hpp"
#include "lib/report/history/history.hpp"

namespace shardtrain {

/// A bottleneck of a run, with advice on how to remove it.
struct Finding {
  std::string cause;
  std::string advice;  ///< Settings are in backquotes.
};

/// Returns the bottlenecks, largest first. There may be none.
std::vector<Finding> find_bottlenecks(const Setup& setup, const History& history);

/// Returns text such as "81% compute, 12% waiting for the merge, 7% start-up".
std::string describe_shares(const PhaseSeconds& totals);

}  // namespace shardtrain
