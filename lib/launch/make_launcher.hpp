#pragma once

#include "lib/launch/batch_launcher.hpp"
#include "lib/launch/child_launcher.hpp"

namespace shardtrain {

inline std::unique_ptr<Launcher> make_launcher(const WorkDir& work, const LaunchConfig& launch,
                                               int64_t claim) {
  if (!launch.is_batch()) return std::make_unique<ChildLauncher>(work, launch, claim);
  return std::make_unique<BatchLauncher>(RunQueue(work, launch), claim);
}

}  // namespace shardtrain
