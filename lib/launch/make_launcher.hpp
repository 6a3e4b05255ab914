#pragma once

#include <memory>

#include "lib/launch/batch_launcher.hpp"
#include "lib/launch/child_launcher.hpp"

namespace shardtrain {

inline std::unique_ptr<Launcher> make_launcher(const WorkDir& work, const LaunchConfig& launch, int64_t claim,
                                               BatchLauncher::Warn warn, JobProgram program = {}) {
  if (!launch.is_batch()) return std::make_unique<ChildLauncher>(work, launch, claim, program);
  return std::make_unique<BatchLauncher>(RunQueue(work, launch, program), claim, std::move(warn));
}

}  // namespace shardtrain
