#include "worker/task_runner.hpp"

#include <ATen/Parallel.h>

#include "common/host.hpp"
#include "worker/runtime.hpp"
#include "worker/trainer.hpp"

namespace shardtrain {

TaskRunner::TaskRunner(WorkDir work, int slot) : work_(std::move(work)), slot_(slot) { keep_freed_memory(); }

TaskRunner::~TaskRunner() = default;

void TaskRunner::require_gpu() const { choose_device("cuda", slot_); }

Result TaskRunner::run(const Task& task, const std::vector<Stretch>& upcoming, const std::string& output,
                       const OnProgress& on_progress) {
  try {
    // A trainer that failed may hold half a step, so it is kept only after success.
    std::unique_ptr<Trainer> trainer = std::move(trainer_);
    // A trial must see the files as they are now, and HDF5 may not be safe beside an old trainer's reader
    // thread.
    if (!trainer || task.setup != setup_name_ || task.kind == TaskKind::trial) {
      trainer.reset();
      Setup setup = Setup::from(read_json(work_ / task.setup));
      at::set_num_threads(setup.config.launch.threads.value_or(1));
      const at::Device device = choose_device(setup.config.launch.device, slot_);
      trainer = std::make_unique<Trainer>(std::move(setup), device);
      setup_name_ = task.setup;
    }
    const at::OptionalDeviceGuard on_device(trainer->device());
    Result result{.task_id = task.id(), .shard = task.shard(), .host = host_name()};
    result.gpus = trainer->device().is_cpu() ? 0 : visible_gpus();
    if (task.kind == TaskKind::trial) result.data_fingerprint = fingerprint_data(trainer->setup());
    if (task.yields_weights()) result.weights = output;
    const auto path = [&](const std::string& name) { return name.empty() ? fs::path() : work_ / name; };
    result.tally = trainer->run(task, {path(task.weights), path(task.optimizer_state), path(result.weights)},
                                upcoming, on_progress);
    trainer_ = std::move(trainer);
    return result;
  } catch (const c10::Error& error) {
    if (task.kind == TaskKind::trial) throw InputError("LibTorch: {}", error.what_without_backtrace());
    throw Error("LibTorch: {}", error.what_without_backtrace());
  }
}

}  // namespace shardtrain
