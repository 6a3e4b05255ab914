#pragma once

#include <vector>

#include "lib/config/config.hpp"
#include "lib/protocol/task.hpp"

namespace shardtrain {

/// Among how many of `waiting_workers` to split a merge of `input_bytes`; 1 leaves it to the averager.
int count_merge_parts(const Config& config, int64_t input_bytes, int waiting_workers);

std::vector<Task> merge_tasks(const MergeRequest& request, int64_t round, int parts);

}  // namespace shardtrain
