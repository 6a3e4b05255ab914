#pragma once

#include <vector>

#include "averager/sparse/selection.hpp"
#include "lib/base/files.hpp"

// Sparse weights are text with one feature a line: name, white space, value. Each shard has its own features.
namespace shardtrain {

struct SparseSummary {
  int64_t features = 0;  ///< In any input.
  int64_t kept = 0;
};

/// Writes the selected features with their mean over `shards` shards. Where those outnumber the inputs, the
/// others are empty, or an input holds several of them one after the other.
SparseSummary merge_sparse(const std::vector<fs::path>& inputs, int shards, const Selection& selection,
                           const fs::path& output);

/// Throws the InputError that merge_sparse() would for this one shard's weights.
void check_sparse(const fs::path& input);

}  // namespace shardtrain
