#pragma once

#include <functional>
#include <string>

#include "lib/protocol/work_dir.hpp"
#include "lib/protocol/worker_options.hpp"
#include "worker/serve/task_runner.hpp"

namespace shardtrain {

/// Carries out the orchestrator's orders until told to leave, until the job's time is up, or until the
/// orchestrator is gone. `job` is the orchestrator's name for the job, which has run for `job_age` seconds.
void serve(const WorkDir& work, const std::string& job, double job_age, const WorkerOptions& terms,
           const RunTask& run_task);

}  // namespace shardtrain
