#pragma once

#include "orchestrator/dtrain/corpus.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {

/// How a command goes on from what its work directory holds.
struct DtrainStart {
  DtrainRecord record;
  std::optional<DtrainRecord> discarded;  ///< An earlier run, whose files must go first.
};

/// Changes nothing. Throws an InputError for a run that cannot be resumed, and rather than let a file be
/// replaced that shardtrain has not written.
DtrainStart plan_start(const DtrainOptions& options, const Corpus& corpus);

/// All that the run of `record` writes in the epochs from `first` to before `end`.
std::vector<fs::path> files_of(const DtrainRecord& record, const DtrainDir& directory, int first, int end);

/// Whether `weights` is there, and as it was when `fingerprint` was taken.
bool is_intact(const fs::path& weights, const std::string& fingerprint);

}  // namespace shardtrain
