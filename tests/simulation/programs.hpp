#pragma once

#include "lib/plan/setup.hpp"
#include "lib/protocol/worker_options.hpp"
#include "tests/simulation/kernel.hpp"

// Starts the product's programs as simulated processes.
namespace shardtrain::simulation {

struct WorkerHooks {
  std::function<void()> before_start = [] {};
  std::function<void()> before_exit = [] {};
};

/// All lines that the orchestrators and workers have printed.
inline std::string transcript;

/// `errors` collects what the orchestrator prints to standard error, and must outlive the process.
Process& start_orchestrator(const std::string& host, const Setup& setup, std::string& errors);
/// The worker calls `hooks.before_start` first, which may throw, and `hooks.before_exit` last.
Process& start_worker(const std::string& host, const std::string& job, const WorkerOptions& terms,
                      const WorkerHooks& hooks);

/// Runs the commands that the product starts, other than the averager, and returns the exit status.
inline std::function<int(const Command&)> run_scheduler_command;

}  // namespace shardtrain::simulation
