#include "orchestrator/dtrain/resume.hpp"

#include <algorithm>
#include <set>

#include "lib/base/error.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

std::string describe_sharding(const DtrainOptions& options) {
  return std::format("-s {}{}{}", options.shards,
                     options.randomize ? std::format(" -z --seed {}", options.seed) : "",
                     options.reshard ? " -y" : "");
}

DtrainRecord new_record(const DtrainOptions& options, const Corpus& corpus) {
  std::string config;
  try {
    config = read_text(options.config);
  } catch (const std::system_error& error) {
    throw InputError("-c: {}", error.what());
  }
  return {.basis = {{"the config", "checksum " + fingerprint(config)},
                    {"the data", std::format("{} with checksum {:016x}", counted(corpus.text.lines, "line"),
                                             corpus.text.hash)},
                    {"the sharding", describe_sharding(options)},
                    {"the merge", options.selection.describe()}},
          .shards = corpus.shards,
          .cuts_shards = !corpus.is_ready_made,
          .reshards = options.reshard,
          .epochs = options.epochs,
          .trained = std::vector<std::string>(corpus.shards)};
}

std::optional<DtrainRecord> read_record(const DtrainDir& directory) {
  if (!WorkDir::exists(directory.hidden())) return std::nullopt;
  const fs::path path = DtrainDir::record_in(WorkDir::open(directory.hidden()));
  if (!path_exists(path)) return std::nullopt;
  try {
    return read_sealed(path).get<DtrainRecord>();
  } catch (const Error& error) {
    throw InputError("{}; choose another directory with -w", error.what());
  }
}

bool is_taken(const fs::path& path) {
  return retry_transient_io([&] { return fs::exists(fs::symlink_status(path)); });
}

/// A run has nothing to lose if no worker has succeeded, as with a typo in the config, or after `rm work/*`.
bool has_results(const DtrainRecord& record, const DtrainDir& directory) {
  const bool has_trained =
      record.epochs_merged > 0 || std::ranges::count(record.trained, "") < std::ssize(record.trained);
  return has_trained && std::ranges::any_of(files_of(record, directory, 0, record.epochs_begun), is_taken);
}

void require_resumable(const DtrainRecord& earlier, const DtrainRecord& wanted, const DtrainDir& directory) {
  constexpr std::string_view advice = "start over with --fresh, or choose another directory with -w";
  for (const auto& [part, now] : wanted.basis) {
    if (const std::string& before = earlier.basis.at(part); before != now) {
      throw InputError("cannot resume the run in {}: {} has changed, from {} to {}; {}",
                       directory.root().string(), part, before, now, advice);
    }
  }
  const fs::path merged = directory.merged(earlier.epochs_merged - 1);
  if (earlier.epochs_merged > 0 && !is_intact(merged, earlier.merged, /*grace=*/0)) {
    throw InputError("cannot resume the run in {}: {} {}; put it back, {}", directory.root().string(),
                     merged.string(), is_taken(merged) ? "has changed" : "is missing", advice);
  }
}

void refuse_to_delete_inputs(const std::set<fs::path>& to_remove, const DtrainOptions& options,
                             const Corpus& corpus) {
  std::vector<std::string> inputs{options.config, options.input, options.references};
  for (const AlignedFiles& files : corpus.files) inputs.insert(inputs.end(), {files.input, files.references});
  for (const std::string& input : inputs) {
    const fs::path path = fs::canonical(input);
    if (to_remove.contains(options.work / path.filename()) &&
        fs::equivalent(path.parent_path(), options.work)) {
      throw InputError(
          "a new run in {} would delete {}; copy it elsewhere, or choose another directory with -w",
          options.work, input);
    }
  }
}

}  // namespace

std::vector<fs::path> files_of(const DtrainRecord& record, const DtrainDir& directory, int first, int end) {
  std::vector<fs::path> files;
  for (int epoch = first; epoch < end; ++epoch) {
    files.push_back(directory.merged(epoch));
    for (int shard = 0; shard < record.shards; ++shard) {
      files.insert(files.end(), {directory.weights(shard, epoch), directory.errors(shard, epoch)});
      if (record.cuts_shards && (epoch == 0 || record.reshards))
        files.insert(files.end(), {directory.input(shard, epoch), directory.references(shard, epoch)});
    }
  }
  return files;
}

bool is_intact(const fs::path& weights, const std::string& fingerprint, double grace) {
  if (fingerprint.empty() || (!appears_within(weights, grace) && !path_exists(weights))) return false;
  // A file that cannot be opened may be intact, so that error stops the run.
  retry_transient_io([&] { const InputFile opened(weights); });
  try {
    return fingerprint_lines(weights) == fingerprint;
  } catch (const InputError&) {
    return false;
  }
}

DtrainStart plan_start(const DtrainOptions& options, const Corpus& corpus) {
  const DtrainDir directory(options.work);
  if (WorkDir::exists(directory.root()))
    throw InputError("{} holds a run on HDF5 data; choose another directory with -w", options.work);

  DtrainStart start{new_record(options, corpus), read_record(directory)};
  std::set<fs::path> to_remove;
  if (start.discarded && !options.fresh && has_results(*start.discarded, directory)) {
    require_resumable(*start.discarded, start.record, directory);
    start.record = *start.discarded;
    start.record.epochs = std::max(options.epochs, start.record.epochs_merged);
    start.discarded.reset();
  } else if (start.discarded) {
    std::ranges::copy(files_of(*start.discarded, directory, 0, start.discarded->epochs_begun),
                      std::inserter(to_remove, to_remove.end()));
    retry_transient_io([&] { refuse_to_delete_inputs(to_remove, options, corpus); });
  }

  for (int epoch = start.record.epochs_begun; epoch < options.epochs; ++epoch) {
    for (const fs::path& file : files_of(start.record, directory, epoch, epoch + 1)) {
      if (to_remove.contains(file) || !is_taken(file)) continue;
      throw InputError(
          "the run would replace {}, which shardtrain has not written; move it, or choose another directory "
          "with -w",
          file.string());
    }
  }
  return start;
}

}  // namespace shardtrain
