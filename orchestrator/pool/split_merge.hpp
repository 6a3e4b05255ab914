#pragma once

#include <vector>

#include "lib/config/config.hpp"
#include "lib/protocol/task.hpp"

namespace shardtrain {

/// Returns how many workers should share a merge of `input_bytes`. With 1, the averager merges instead.
int count_merge_parts(const Config& config, int64_t input_bytes, int waiting_workers);

std::vector<Task> merge_tasks(const MergeRequest& request, int64_t round, int parts);

}  // namespace shardtrain
