#pragma once

#include <functional>

#include "lib/base/files.hpp"
#include "lib/protocol/merge_request.hpp"

// These functions merge in parts, each one range of the output. A request's paths are relative to `base`.
//
// A checksum covers a whole file, but a part merges only a range, so each part also verifies some whole
// files. A part adds the hash of every slice that it merges and subtracts the hash of every slice that it
// verifies. The balances of all parts sum to zero if the merged bytes are the verified bytes.
namespace shardtrain {

/// Merges one part and writes it to `output`, unless the path is empty. `after_slice` may throw.
void merge_part(const MergePart& part, const fs::path& base, const fs::path& output,
                const std::function<void()>& after_slice);

/// Joins the files of all parts, in order, into the bytes that merge_files() would write. Throws an Error and
/// publishes nothing if a part is damaged or the merged bytes differ from the verified bytes.
MergeSummary join_parts(const MergeRequest& request, const fs::path& base,
                        const std::vector<fs::path>& parts);

}  // namespace shardtrain
