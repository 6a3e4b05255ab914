#pragma once

#include "orchestrator/dtrain/corpus.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {

/// Describes how a command starts from what its work directory holds.
struct DtrainStart {
  DtrainRecord record;
  std::optional<DtrainRecord> discarded;  ///< This earlier run's files must be removed first.
};

/// Plans a start without changing any file. Throws an InputError if the run cannot be resumed, or would
/// replace a file that shardtrain has not written.
DtrainStart plan_start(const DtrainOptions& options, const Corpus& corpus);

/// Returns all files that the run of `record` writes in the epochs from `first` to before `end`.
std::vector<fs::path> files_of(const DtrainRecord& record, const DtrainDir& directory, int first, int end);

/// Returns whether `weights` exists and still matches `fingerprint`.
/// A missing file gets `grace` seconds to appear.
bool is_intact(const fs::path& weights, const std::string& fingerprint, double grace);

}  // namespace shardtrain
