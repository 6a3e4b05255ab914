#pragma once

#include <optional>

#include "lib/plan/random.hpp"
#include "orchestrator/dtrain/corpus.hpp"

namespace shardtrain {

/// Gives each of `shards` floor(lines / shards) consecutive lines, and the last also the leftover; with
/// `random`, after shuffling them. Its memory does not grow with the corpus: a shuffle goes through nameless
/// files in `scratch`. The last shard appears only if the corpus is still as it was surveyed.
void write_shards(const Corpus& corpus, const std::vector<AlignedFiles>& shards, std::optional<Random> random,
                  const fs::path& scratch);

}  // namespace shardtrain
