#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "lib/protocol/result.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

class ProcessGroup;
class Learner;
struct TaskFiles;

/// Told how many of a task's samples are done, after each batch. It returns whether to save a partial result
/// now, and may throw to leave the task. Interrupted and Paused save one on their way out.
using OnProgress = std::function<bool(int64_t samples_done)>;

/// The worker has to go, and another will continue its task.
struct Paused {};

/// As TaskRunner::run.
using RunTask = std::function<Result(const Task&, const std::vector<SampleRange>&, const std::string&,
                                     const OnProgress&)>;

/// Runs tasks of a work directory, keeping model and buffers from one to the next.
class TaskRunner {
 public:
  /// `group` must outlive this.
  TaskRunner(WorkDir work, int slot, ProcessGroup& group);
  TaskRunner(const TaskRunner&) = delete;
  TaskRunner& operator=(const TaskRunner&) = delete;
  ~TaskRunner();

  /// Does a task, or this rank's part of a joint one. If it yields weights and `output` is not empty, they
  /// are written there. That name is absolute, or relative to the work directory.
  Result run(const Task& task, const std::vector<SampleRange>& upcoming, const std::string& output,
             const OnProgress& on_progress);

 private:
  Learner& learner_for(const Task& task, const OnProgress& on_progress);
  /// Also puts the names of those that it will write into `result`.
  TaskFiles name_files(const MergeConfig& merge, const Task& task, const std::string& output,
                       Result& result) const;
  Result run_part(Learner& learner, const Task& task, const std::vector<SampleRange>& upcoming,
                  const std::string& output, const OnProgress& on_progress);

  WorkDir work_;
  int slot_;
  ProcessGroup* group_;
  std::string setup_name_;  ///< Of the learner; empty once that has failed, as it may hold half a step.
  std::unique_ptr<Learner> learner_;
};

}  // namespace shardtrain
