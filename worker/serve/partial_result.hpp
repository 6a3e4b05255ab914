#pragma once

#include <optional>

#include "lib/plan/tally.hpp"
#include "lib/protocol/task.hpp"
#include "lib/weights/safetensors.hpp"

// A partial result is a training task's state between two batches, from which any worker can continue
// exactly. It is a weights file with optimizer state, whose metadata holds the task's progress.
namespace shardtrain {

struct TaskProgress {
  int64_t step = 0;  ///< This is the next step to run.
  Tally tally;
};

struct PartialResult {
  TensorFile file;
  TaskProgress progress;
};

Metadata describe_progress(const Task& task, const TaskProgress& progress);
/// Returns nothing if the file is missing, damaged or from another task. The task then starts over.
std::optional<PartialResult> open_partial_result(const fs::path& path, const Task& task);

}  // namespace shardtrain
