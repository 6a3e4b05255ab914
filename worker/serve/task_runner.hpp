#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "lib/protocol/result.hpp"
#include "lib/protocol/work_dir.hpp"
#include "worker/serve/part_merger.hpp"
#include "worker/serve/task_files.hpp"

namespace shardtrain {

class ProcessGroup;
class Learner;
struct ScriptProcess;
struct WorkerConfig;

/// Receives a task's count of finished samples after each batch, and returns whether to save a partial result
/// now. The callback may throw to leave the task. Interrupted, Paused and HandedOver cause a partial result
/// to be saved.
using OnProgress = std::function<bool(int64_t samples_done)>;

/// This exception means that the worker must leave, and that another worker will continue its task.
struct Paused {};
/// This exception means that another worker will continue the task, and that this one stays.
struct HandedOver {};
/// This exception means that the task is no longer needed, and that the worker stays.
struct Superseded {};

/// The function takes the arguments of TaskRunner::run().
using RunTask = std::function<Result(const Task&, const std::vector<SampleRange>&, const std::string&,
                                     const OnProgress&, const DeferWrite&)>;

/// Runs tasks of a work directory, keeping model and buffers from one to the next.
class TaskRunner {
 public:
  /// `group` must outlive the runner.
  TaskRunner(WorkDir work, int slot, ProcessGroup& group, double startup_timeout = 0);
  TaskRunner(const TaskRunner&) = delete;
  TaskRunner& operator=(const TaskRunner&) = delete;
  ~TaskRunner();

  /// Starts a PyTorch script before its first task, so that its imports overlap the wait for that task.
  void start_script(const WorkerConfig& config);
  /// Runs a task, or this rank's part of a joint task. Writes any weights to `output` unless it is empty.
  /// `output` is absolute, or relative to the work directory. If `defer` is set, it may get the write of a
  /// training task.
  Result run(const Task& task, const std::vector<SampleRange>& upcoming, const std::string& output,
             const OnProgress& on_progress, const DeferWrite& defer = {});

 private:
  Learner& learner_for(const Task& task, const OnProgress& on_progress);
  /// Returns the task's files, and puts the names of its outputs into `result`.
  TaskFiles name_files(const Setup& setup, const Task& task, const std::string& output, Result& result) const;
  Result run_part(Learner& learner, const Task& task, const std::vector<SampleRange>& upcoming,
                  const std::string& output, const OnProgress& on_progress, const DeferWrite& defer);

  WorkDir work_;
  PartMerger merger_{work_};
  int slot_;
  ProcessGroup* group_;
  double startup_timeout_;
  std::unique_ptr<ScriptProcess> script_;
  std::string setup_name_;  ///< This names the learner's setup. A failure clears it, to force a new learner.
  std::unique_ptr<Learner> learner_;
  std::shared_ptr<HostWeights> start_ = std::make_shared<HostWeights>();  ///< Later tasks may share these.
};

}  // namespace shardtrain
