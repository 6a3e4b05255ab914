#pragma once

#include <functional>

#include "lib/base/files.hpp"
#include "lib/protocol/merge_request.hpp"

// A merge in parts, each of them one range of the output. Paths in a request start from `base`.
//
// A checksum covers a whole file, of which a part merges only a range. So each part also verifies some of the
// files. It adds up a hash of every slice that it merges, and subtracts that of every slice that it verifies:
// over all parts, these balances cancel if what was merged is what was verified.
namespace shardtrain {

/// Writes one part to `output`, unless that is empty. Calls `after_slice`, which may throw, all along.
void merge_part(const MergePart& part, const fs::path& base, const fs::path& output,
                const std::function<void()>& after_slice);

/// Writes from the files of all parts, in their order, the bytes that merge_files() would. Throws an Error,
/// and publishes nothing, if one of them is damaged or was merged from other bytes than were verified.
MergeSummary join_parts(const MergeRequest& request, const fs::path& base,
                        const std::vector<fs::path>& parts);

}  // namespace shardtrain
