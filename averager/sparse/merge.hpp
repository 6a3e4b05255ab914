#pragma once

#include <vector>

#include "averager/sparse/selection.hpp"
#include "lib/base/files.hpp"

// Sparse weights are text with one feature a line: name, white space, value. Each shard has its own features.
namespace shardtrain {

struct SparseSummary {
  int64_t features = 0;  ///< Counts the distinct features of all inputs.
  int64_t kept = 0;
};

/// Writes the selected features with their mean over `shards` shards. If there are more shards than inputs,
/// either the other shards are empty or one input holds several shards in a row.
SparseSummary merge_sparse(const std::vector<fs::path>& inputs, int shards, const Selection& selection,
                           const fs::path& output);

/// Checks one shard's weights, and throws the InputError that merge_sparse() would throw.
void check_sparse(const fs::path& input);

}  // namespace shardtrain
