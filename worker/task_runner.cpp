#include "worker/task_runner.hpp"

#include <ATen/Parallel.h>

#include "common/host.hpp"
#include "common/run/commit.hpp"
#include "loader/probe.hpp"
#include "loader/read_plan.hpp"
#include "worker/mpi/group.hpp"
#include "worker/runtime.hpp"
#include "worker/trainer.hpp"

namespace shardtrain {
namespace {

/// Not so for a rerun by hand, whose output is absolute.
bool publishes(const Task& task, const std::string& output) {
  return task.kind == TaskKind::train && !output.empty() && fs::path(output).is_relative();
}

bool is_about_bad_numbers(const Error& error) {
  return Failure::of(error).kind == FailureKind::divergence ||
         dynamic_cast<const NonFiniteDataError*>(&error) != nullptr;
}

}  // namespace

TaskRunner::TaskRunner(WorkDir work, int slot, Group& group)
    : work_(std::move(work)), slot_(slot), group_(&group) {
  keep_freed_memory();
}

TaskRunner::~TaskRunner() = default;

void TaskRunner::require_gpu() const { choose_device("cuda", slot_); }

Result TaskRunner::run(const Task& task, const std::vector<Stretch>& upcoming, const std::string& output,
                       const OnProgress& on_progress) {
  try {
    Trainer& trainer = trainer_for(task);
    const at::OptionalDeviceGuard on_device(trainer.device());
    setup_name_.clear();
    task.check(trainer.setup());
    const Result result = run_part(trainer, task, upcoming, task.yields_weights() ? output : "", on_progress);
    if (result.fault.empty()) setup_name_ = task.setup;
    return result;
  } catch (const c10::Error& error) {
    if (task.kind == TaskKind::trial) throw InputError("LibTorch: {}", error.what_without_backtrace());
    throw Error("LibTorch: {}", error.what_without_backtrace());
  }
}

Trainer& TaskRunner::trainer_for(const Task& task) {
  // A trial must see the files as they are now, and HDF5 may not be safe beside an old trainer's reader
  // thread.
  if (task.setup == setup_name_ && task.kind != TaskKind::trial) return *trainer_;
  setup_name_.clear();
  trainer_.reset();
  Setup setup = read_setup(work_, task.setup);
  require_room_for_buffers(setup, host_memory(), host_name());
  at::set_num_threads(setup.config.launch.threads.value_or(1));
  const at::Device device = choose_device(setup.config.launch.device, slot_);
  trainer_ = std::make_unique<Trainer>(std::move(setup), device, *group_);
  return *trainer_;
}

TaskFiles TaskRunner::name_files(const MergeConfig& merge, const Task& task, const std::string& output,
                                 Result& result) const {
  const int rank = group_->rank();
  const auto path = [&](const std::string& name) { return name.empty() ? fs::path() : work_ / name; };
  if (rank == 0) result.weights = output;
  TaskFiles files{.weights = path(task.weights),
                  .optimizer_state = path(task.optimizer_state),
                  .output = path(result.weights)};
  if (const auto& joint = task.joint) {
    if (!joint->shard_states.empty()) files.optimizer_state = path(joint->shard_states[rank]);
    files.outer_state = path(joint->outer_state);
  }
  if (!publishes(task, output)) return files;

  if (!task.joint) {
    files.partial = work_ / WorkDir::partial_result(task);
    return files;
  }
  if (merge.has_momentum(group_->size())) result.outer_state = WorkDir::attempt_outer_state(output);
  files.outer_state_output = path(result.outer_state);
  if (!merge.shares_optimizer_state() && merge.optimizer_state == OptimizerStateRule::keep)
    files.optimizer_state_output =
        path(result.shard_states.emplace_back(WorkDir::attempt_shard_state(output, rank)));
  return files;
}

Result TaskRunner::run_part(Trainer& trainer, const Task& task, const std::vector<Stretch>& upcoming,
                            const std::string& output, const OnProgress& on_progress) const {
  const Setup& setup = trainer.setup();
  const int rank = group_->rank();
  Result result{.task_id = task.id(), .shard = task.shard(), .host = node_name()};
  result.gpus = trainer.device().is_cpu() ? 0 : visible_gpus();
  if (task.kind == TaskKind::trial && rank == 0) result.data_fingerprint = fingerprint_data(setup);
  const TaskFiles files = name_files(setup.config.merge, task, output, result);

  std::vector<Stretch> later = upcoming;
  if (task.joint) {
    std::erase_if(later, [&](const Stretch& stretch) { return stretch.stream.shards != group_->size(); });
    for (Stretch& stretch : later) stretch = stretch.of_shard(setup, rank);
  }
  try {
    const TaskProgress end = trainer.run(task, task.joint ? task.samples.of_shard(setup, rank) : task.samples,
                                         files, later, on_progress);
    result.tally = end.tally;
    result.end_step = end.step;
  } catch (const Error& error) {
    const bool may_skip =
        setup.config.merge.skips_bad_shards() && (task.kind == TaskKind::trial || publishes(task, output));
    if (!may_skip || !is_about_bad_numbers(error)) throw;
    result.fault = error.what();
    if (task.kind == TaskKind::train) result.weights.clear();
  }
  return result;
}

}  // namespace shardtrain
