#include "orchestrator/pool/pool_size.hpp"

#include <algorithm>
#include <filesystem>
#include <format>

#include "lib/base/host.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

bool runs_python(const std::string& command) {
  const std::filesystem::path program = command.substr(0, command.find(' '));
  return program.filename().string().starts_with("python");
}

}  // namespace

LaunchConfig launch_for(const Config& config, int shards) {
  LaunchConfig launch = config.launch;
  launch.ranks = config.merge.uses_mpi() ? shards : 0;
  launch.runs_command = config.worker.has_value();
  // Another program than Python may prepare data before it imports the package, which the trial does alone.
  if (config.script() != nullptr && runs_python(config.worker.value().command)) {
    launch.early_script = config.worker.value().command;
    launch.script_directory = config.worker.value().directory;
  }
  return launch;
}

int pool_size(const LaunchConfig& launch, int shards, int gpus) {
  if (launch.ranks > 0) return 1;
  const int room_here = gpus > 0 ? gpus : std::max(1, allowed_cpus() / launch.threads.value_or(1));
  return std::min({launch.at_once.value_or(launch.is_local() ? room_here : shards),
                   launch.max_jobs.value_or(shards), shards});
}

std::string describe_pool(const LaunchConfig& launch, int shards, int gpus) {
  const std::string size = launch.ranks > 0 ? counted(launch.ranks, "MPI rank")
                                            : (launch.is_local() ? "" : "up to ") +
                                                  counted(pool_size(launch, shards, gpus), "worker");
  return std::format("pool   {} on {}, {} each", size, gpus > 0 ? "GPUs" : "the CPU",
                     counted(launch.threads.value_or(1), "thread"));
}

bool needs_gpu_count(const LaunchConfig& launch) {
  const bool has_driver = std::filesystem::exists("/dev/nvidiactl") ||
                          (launch.runs_command && std::filesystem::exists("/dev/kfd"));
  const bool chooses_own_device = launch.runs_command && launch.early_script.empty();
  const bool may_have_gpus = chooses_own_device || (launch.device != "cpu" && has_driver);
  return launch.is_local() && may_have_gpus;
}

}  // namespace shardtrain
