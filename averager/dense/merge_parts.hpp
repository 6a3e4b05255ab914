#pragma once

#include <functional>

#include "averager/dense/early_sums.hpp"

// These functions merge in parts, each one range of the output. A request's paths are relative to `base`.
namespace shardtrain {

/// Merges one part, verifies what it has read, and writes it to `output`, unless the path is empty.
/// `after_slice` may throw.
void merge_part(const MergePart& part, const fs::path& base, const fs::path& output,
                const std::function<void()>& after_slice, EarlySums early = {});

/// Joins the files of all parts, in order, into the bytes that merge_files() would write. Throws an Error and
/// publishes nothing if a part is damaged.
MergeSummary join_parts(const MergeRequest& request, const fs::path& base,
                        const std::vector<fs::path>& parts);

}  // namespace shardtrain
