#include "orchestrator/dtrain/dtrain_run.hpp"

#include <algorithm>

#include "lib/base/failure.hpp"
#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/retry.hpp"
#include "lib/launch/run_queue.hpp"
#include "lib/run/commit.hpp"
#include "orchestrator/dtrain/resume.hpp"
#include "orchestrator/dtrain/sharding.hpp"

namespace shardtrain {
namespace {

WorkDir create_hidden(const DtrainOptions& options, const Corpus& corpus) {
  const DtrainDir directory(options.work);
  // A refused command must leave no directory. If a run may be active, the check waits for the claim.
  if (!WorkDir::exists(directory.hidden())) plan_start(options, corpus);
  return WorkDir::create(directory.hidden());
}

/// Checking sizes is enough, because shard files appear whole and a run always writes the same bytes.
bool are_complete(const std::vector<AlignedFiles>& shards, const Corpus& corpus) {
  std::uintmax_t bytes = 0;
  for (const AlignedFiles& shard : shards) {
    if (!fs::is_regular_file(shard.input) || !fs::is_regular_file(shard.references)) return false;
    bytes += fs::file_size(shard.input) + fs::file_size(shard.references);
  }
  return std::cmp_equal(bytes, corpus.text.bytes);
}

void remove_half_written(const fs::path& directory) {
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (entry.path().string().ends_with(PendingFile::temporary_suffix)) remove_path(entry.path());
  }
}

}  // namespace

AlignedFiles shard_files(const DtrainOptions& options, const Corpus& corpus, int shard, int epoch) {
  if (corpus.is_ready_made) return corpus.files.at(shard);
  const DtrainDir directory(options.work);
  const int cut_in = options.reshard ? epoch : 0;
  return {directory.input(shard, cut_in), directory.references(shard, cut_in)};
}

DtrainRun::DtrainRun(DtrainOptions options, Corpus corpus)
    : options_(std::move(options)),
      corpus_(std::move(corpus)),
      directory_(options_.work),
      hidden_(create_hidden(options_, corpus_)),
      claim_(hidden_, /*guarded=*/"") {
  hidden_.clear_pool();
  const DtrainStart start = plan_start(options_, corpus_);
  open_log_file(hidden_.run_log());
  cancel_leftover_workers(hidden_);  // Their learners would write to the same files as new ones.
  hidden_.remove_temporaries();
  retry_transient_io([&] { remove_half_written(directory_.root()); });
  if (start.discarded) discard(*start.discarded);
  store(record_ = start.record);
}

void DtrainRun::discard(DtrainRecord earlier) {
  // The record drops its results first, so that a crash leaves files that the run owns but does not trust.
  earlier.epochs_merged = 0;
  earlier.trained.clear();
  store(earlier);
  for (const fs::path& file : files_of(earlier, directory_, 0, earlier.epochs_begun)) remove_path(file);
}

void DtrainRun::store(const DtrainRecord& record) const {
  claim_.require_held();
  write_text(DtrainDir::record_in(hidden_), seal(record));
}

double DtrainRun::fraction_done() const {
  const auto untrained = static_cast<double>(std::ranges::count(record_.trained, ""));
  return (epoch() + 1 - (untrained / corpus_.shards)) / options_.epochs;
}

void DtrainRun::begin_epoch() {
  record_.epochs_begun = std::max(record_.epochs_begun, epoch() + 1);
  store(record_);
  if (corpus_.is_ready_made) return;

  std::vector<AlignedFiles> shards;
  shards.reserve(corpus_.shards);
  for (int shard = 0; shard < corpus_.shards; ++shard)
    shards.push_back(shard_files(options_, corpus_, shard, epoch()));
  if (retry_transient_io([&] { return are_complete(shards, corpus_); })) return;
  std::optional<Random> random;
  if (options_.randomize) random = Random(options_.seed, RandomUse::deal, {options_.reshard ? epoch() : 0});
  retry_transient_io([&] { write_shards(corpus_, shards, random, hidden_.root()); });
}

std::vector<int> DtrainRun::untrained_shards() {
  const double grace = options_.launch.is_local() ? 1 : options_.launch.file_grace;
  std::vector<int> untrained;
  for (int shard = 0; shard < corpus_.shards; ++shard) {
    const fs::path weights = directory_.weights(shard, epoch());
    if (is_intact(weights, record_.trained.at(shard), grace)) continue;
    if (!std::exchange(record_.trained.at(shard), "").empty())
      log_warning(
          std::format("{} has changed or gone since its worker ended; training it again", weights.string()));
    untrained.push_back(shard);
  }
  return untrained;
}

void DtrainRun::accept(int shard) {
  const fs::path weights = directory_.weights(shard, epoch());
  const std::string fingerprint = fingerprint_lines(weights);
  retry_transient_io([&] { check_sparse(weights); });
  sync_to_disk(weights);
  record_.trained.at(shard) = fingerprint;
  store(record_);
}

SparseSummary DtrainRun::merge() {
  std::vector<fs::path> inputs;
  inputs.reserve(corpus_.shards);
  for (int shard = 0; shard < corpus_.shards; ++shard) inputs.push_back(directory_.weights(shard, epoch()));
  const fs::path merged = directory_.merged(epoch());
  const SparseSummary summary =
      retry_transient_io([&] { return merge_sparse(inputs, corpus_.shards, options_.selection, merged); });

  record_.merged = fingerprint_lines(merged);
  record_.trained.assign(corpus_.shards, "");
  ++record_.epochs_merged;
  store(record_);
  return summary;
}

}  // namespace shardtrain
