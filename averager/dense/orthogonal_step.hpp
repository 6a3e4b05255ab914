#pragma once

#include <cstdint>
#include <vector>

namespace shardtrain {

/// Some rows of a parameter, as a round has left them.
struct Block {
  std::vector<double> change;    ///< This is the start less the shards' mean, and is finite.
  std::vector<double> velocity;  ///< This is the velocity before the round.
  int64_t columns;
  double squared_drift;
};

/// Returns the outer step at a rate of 1. docs/merging.md has the rule, and the reason for each part.
std::vector<double> orthogonal_step(const Block& block, int64_t earlier_merges);

}  // namespace shardtrain
