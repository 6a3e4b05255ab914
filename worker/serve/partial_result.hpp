#pragma once

#include <optional>

#include "lib/plan/tally.hpp"
#include "lib/protocol/task.hpp"
#include "lib/weights/safetensors.hpp"

// A training task's state between two batches, from which any worker continues it exactly. It is a weights
// file with optimizer state, and says in its metadata how far the task is.
namespace shardtrain {

struct TaskProgress {
  int64_t step = 0;  ///< The next one.
  Tally tally;
};

struct PartialResult {
  TensorFile file;
  TaskProgress progress;
};

Metadata describe_progress(const Task& task, const TaskProgress& progress);
/// Nothing if the file is missing, damaged or of another task, which merely costs time.
std::optional<PartialResult> open_partial_result(const fs::path& path, const Task& task);

}  // namespace shardtrain
