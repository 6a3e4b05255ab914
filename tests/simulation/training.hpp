#pragma once

#include "lib/plan/setup.hpp"
#include "worker/serve/task_runner.hpp"

namespace shardtrain::simulation {

/// Stands in for LibTorch. Its weights depend on the start state and on each sample and their order, and it
/// reads and writes the files that a real task does.
class Training {
 public:
  Training(WorkDir work, double batch_seconds) : work_(std::move(work)), batch_seconds_(batch_seconds) {}

  Result run(const Task& task, const std::string& output, const OnProgress& on_progress,
             const DeferWrite& defer);

 private:
  [[nodiscard]] Tally run_batches(const Task& task, const TaskFiles& files,
                                  const OnProgress& on_progress) const;

  WorkDir work_;
  PartMerger merger_{work_};
  double batch_seconds_;
  std::string setup_name_;
  Setup setup_;
  std::shared_ptr<HostWeights> start_ = std::make_shared<HostWeights>();
};

/// How often each sample went into a tally of this training.
inline const std::vector<double>& sample_uses(const Tally& tally) { return tally.scores.at(0).hits; }

}  // namespace shardtrain::simulation
