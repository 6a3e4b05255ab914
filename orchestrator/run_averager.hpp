#pragma once

#include "common/merge_request.hpp"
#include "common/run/work_dir.hpp"

namespace shardtrain {

/// Has shardtrain-averager carry out a request whose paths are relative to `work`.
MergeSummary run_averager(const WorkDir& work, const MergeRequest& request);

}  // namespace shardtrain
