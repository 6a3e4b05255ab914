#pragma once

#include <optional>

#include "lib/plan/random.hpp"
#include "orchestrator/dtrain/corpus.hpp"

namespace shardtrain {

/// Gives each shard floor(lines / shards) consecutive lines, and the last shard also the remainder. With
/// `random`, shuffles the lines first, through unlinked files in `scratch`, so memory does not grow with the
/// corpus. The last shard is published only if the corpus has not changed since it was surveyed.
void write_shards(const Corpus& corpus, const std::vector<AlignedFiles>& shards, std::optional<Random> random,
                  const fs::path& scratch);

}  // namespace shardtrain
