#pragma once

#include "common/files.hpp"
#include "common/merge_request.hpp"

namespace shardtrain {

struct MergeSummary {
  int64_t tensors = 0;
  int64_t values = 0;
  double momentum = 0;
};

/// Carries out a request whose paths start from `base`. It holds a window of a million elements and one input
/// file at a time, however large and many those are. Files that disagree are refused before anything is
/// written.
MergeSummary merge_files(const MergeRequest& request, const fs::path& base = {});

}  // namespace shardtrain
