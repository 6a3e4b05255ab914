#pragma once

#include "averager/sparse/merge.hpp"
#include "lib/run/claim.hpp"
#include "orchestrator/dtrain/corpus.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {

/// A claimed work directory, and the steps that advance the dtrain run in it.
class DtrainRun {
 public:
  /// Starts or resumes; see plan_start().
  DtrainRun(DtrainOptions options, Corpus corpus);

  [[nodiscard]] const DtrainOptions& options() const { return options_; }
  [[nodiscard]] const Corpus& corpus() const { return corpus_; }
  [[nodiscard]] const DtrainDir& directory() const { return directory_; }
  [[nodiscard]] const WorkDir& hidden() const { return hidden_; }
  [[nodiscard]] const Claim& claim() const { return claim_; }
  /// Returns the current epoch, counted from 0.
  [[nodiscard]] int epoch() const { return record_.epochs_merged; }
  [[nodiscard]] bool is_finished() const { return epoch() >= options_.epochs; }
  [[nodiscard]] double fraction_done() const;

  /// Writes the epoch's shards, unless they exist already.
  void begin_epoch();
  /// Returns the shards that have no accepted weights, or whose weights have changed since.
  std::vector<int> untrained_shards();
  /// Accepts a shard's weights for the epoch's merge. Throws an InputError if they are malformed.
  void accept(int shard);
  SparseSummary merge();

 private:
  void discard(DtrainRecord earlier);
  void store(const DtrainRecord& record) const;

  DtrainOptions options_;
  Corpus corpus_;
  DtrainDir directory_;
  WorkDir hidden_;
  Claim claim_;
  DtrainRecord record_;
};

/// Returns the files that `shard` trains on in `epoch`.
AlignedFiles shard_files(const DtrainOptions& options, const Corpus& corpus, int shard, int epoch);

}  // namespace shardtrain
