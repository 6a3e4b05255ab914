#pragma once

#include <functional>

#include "lib/run/run_options.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

struct AloneOptions {
  bool is_disposable = false;
  /// Called with the commit that the run starts from, and then with each new one.
  std::function<void(const WorkDir&, const Commit&)> on_commit = [](const WorkDir&, const Commit&) {};
};

/// Does without an orchestrator what `orchestrate` does, and arrives at the same weights: in this one
/// process, or as rank 0 of a group whose ranks are the shards.
void train_alone(const RunOptions& options, ProcessGroup& group, const AloneOptions& extras = {});

}  // namespace shardtrain
