#pragma once

#include <vector>

#include "averager/dense/rules.hpp"

namespace shardtrain {

/// A range of consecutive elements of the output's tensor number `tensor`.
struct Slice {
  std::size_t tensor;
  ElementType type;
  MergeRule rule;
  int64_t first;
  int64_t count;
  int64_t columns;  ///< A block of a matrix has whole rows of this length. Any other slice is one row.
};

/// Cuts tensor number `number` into the slices that are merged one at a time. An orthogonalized step depends
/// on these cuts, so stored runs need them to stay as they are.
std::vector<Slice> cut_into_slices(std::size_t number, const TensorEntry& tensor, MergeRule rule,
                                   bool orthogonalizes);

}  // namespace shardtrain
