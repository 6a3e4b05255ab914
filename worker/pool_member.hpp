#pragma once

#include <functional>
#include <string>

#include "common/clock.hpp"
#include "common/run/work_dir.hpp"
#include "worker/task_runner.hpp"

namespace shardtrain {

/// As TaskRunner::run.
using RunTask =
    std::function<Result(const Task&, const std::vector<Stretch>&, const std::string&, const OnProgress&)>;

struct Membership {
  std::string job;  ///< The orchestrator's name for the job that this process runs in.
  Seconds heartbeat{0.25};
};

/// Carries out the orchestrator's orders until told to leave, or until the orchestrator is gone.
/// Standard input is the doorbell.
void serve(const WorkDir& work, const Membership& membership, const RunTask& run_task);

}  // namespace shardtrain
