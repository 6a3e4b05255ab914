#pragma once

#include "lib/protocol/merge_request.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// Has shardtrain-averager carry out a request whose paths are relative to `work`. An averager that is
/// killed, or makes no progress for `timeout` seconds, is replaced.
MergeSummary run_averager(const WorkDir& work, const MergeRequest& request, double timeout);

}  // namespace shardtrain
