#pragma once

#include <functional>

#include "lib/run/run_options.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

struct AloneOptions {
  bool is_disposable = false;
  /// The callback gets the commit that the run starts from, and then each new commit.
  std::function<void(const WorkDir&, const Commit&)> on_commit = [](const WorkDir&, const Commit&) {};
};

/// Trains without an orchestrator, and reaches the same weights as `orchestrate`. Runs in this one process,
/// or as rank 0 of a group whose ranks are the shards.
void train_alone(const RunOptions& options, ProcessGroup& group, const AloneOptions& extras = {});

}  // namespace shardtrain
