#pragma once

#include "lib/protocol/result.hpp"
#include "worker/serve/process_group.hpp"
#include "worker/serve/task_runner.hpp"

namespace shardtrain {

struct RankTerms {
  double file_grace = 90;
  double timeout = 300;
  bool is_served = false;  ///< Rank 0 may wait long for its tasks, and an orchestrator watches it meanwhile.
};
SHARDTRAIN_RECORD(RankTerms, file_grace, timeout, is_served)

/// Rank 0, or a process alone. It does a task itself and, if that is joint, has all other ranks do their
/// parts.
class Leader {
 public:
  /// `group` must outlive this.
  Leader(ProcessGroup& group, const WorkDir& work, RankTerms terms, int slot = 0);

  /// As TaskRunner::run. A failure's message names the rank.
  Result run(const Task& task, const std::vector<SampleRange>& upcoming, const std::string& output,
             const OnProgress& on_progress);

 private:
  ProcessGroup* group_;
  fs::path work_;
  RankTerms terms_;
  TaskRunner runner_;
};

/// All that the other ranks do: their part of each task, until rank 0 leaves.
void follow(ProcessGroup& group);

}  // namespace shardtrain
