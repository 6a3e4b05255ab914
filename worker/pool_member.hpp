#pragma once

#include <functional>
#include <string>

#include "common/pool/membership.hpp"
#include "common/run/work_dir.hpp"
#include "worker/task_runner.hpp"

namespace shardtrain {

/// Carries out the orchestrator's orders until told to leave, until the job's time is up, or until the
/// orchestrator is gone. `job` is the orchestrator's name for the job, which has run for `job_age` seconds.
void serve(const WorkDir& work, const std::string& job, double job_age, const Membership& terms,
           const RunTask& run_task);

}  // namespace shardtrain
