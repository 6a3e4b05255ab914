#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "common/run/work_dir.hpp"

namespace shardtrain {

class Trainer;

/// Told how many of a task's samples are done, after each batch. It may throw to abandon the task.
using OnProgress = std::function<void(int64_t samples_done)>;

/// Runs tasks of a work directory, keeping model and buffers from one to the next. The rest of the worker
/// reaches LibTorch only through this.
class TaskRunner {
 public:
  TaskRunner(WorkDir work, int slot);
  TaskRunner(const TaskRunner&) = delete;
  TaskRunner& operator=(const TaskRunner&) = delete;
  ~TaskRunner();

  void require_gpu() const;
  /// If the task yields weights and `output` is not empty, they are written there. That name is absolute, or
  /// relative to the work directory.
  Result run(const Task& task, const std::vector<Stretch>& upcoming, const std::string& output,
             const OnProgress& on_progress);

 private:
  WorkDir work_;
  int slot_;
  std::string setup_name_;
  std::unique_ptr<Trainer> trainer_;
};

}  // namespace shardtrain
