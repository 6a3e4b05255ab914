#pragma once

#include "orchestrator/dtrain/corpus.hpp"

namespace shardtrain {

/// Returns the bash script that runs the user's learner on one shard, after the setup lines and behind the
/// prefix. The script prints the size of the weights as its host sees them, or -1 if there are none.
std::string shard_script(const DtrainOptions& options, const AlignedFiles& data, int shard, int epoch);

}  // namespace shardtrain
