#include "worker/serve/process_group.hpp"

#include "worker/serve/module.hpp"

namespace shardtrain {

std::optional<int> launched_copies() {
  const auto number_in = [](const char* variable) {
    const char* text = std::getenv(variable);
    return text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
  };
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE"}) {
    if (const int copies = number_in(variable); copies > 0) return copies;
  }
  // The shell of `srun --pty` has its step's variables, and every program started from it inherits them.
  if (std::getenv("SLURM_PTY_PORT") != nullptr) return std::nullopt;
  const int copies = std::max(number_in("PMI_SIZE"), number_in("SLURM_STEP_NUM_TASKS"));
  return copies > 1 || std::getenv("PMIX_RANK") != nullptr ? std::optional(std::max(copies, 1))
                                                           : std::nullopt;
}

std::unique_ptr<ProcessGroup> load_mpi_group() {
  return (*static_cast<std::unique_ptr<ProcessGroup> (*const*)()>(load_module("mpi", "MPI")))();
}

}  // namespace shardtrain
