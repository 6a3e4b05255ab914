#pragma once

#include "lib/protocol/merge_request.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// Runs shardtrain-averager on a request whose paths are relative to `work`. Restarts an averager that is
/// killed, or makes no progress for `timeout` seconds.
MergeSummary run_averager(const WorkDir& work, const MergeRequest& request, double timeout);

}  // namespace shardtrain
