#include "lib/report/descriptions.hpp"

#include <cmath>

#include "lib/base/text.hpp"
#include "lib/plan/metrics.hpp"
#include "lib/report/bottlenecks.hpp"
#include "lib/run/round.hpp"

namespace shardtrain {
namespace {

std::string describe_model(const Setup& setup) {
  const Config& config = setup.config;
  if (config.worker) return "trained by " + quote(config.worker->command);
  std::vector<std::string> inputs(setup.inputs());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = describe(setup.shape_for_model(Split::train, i));
  if (!config.model.is_layer_list()) {
    const fs::path file = config.model.plugin ? config.model.plugin->file : config.model.torchscript.value();
    return std::format("{} -> {}", join(inputs), file.filename().string());
  }
  const Network network = setup.network();
  return std::format("{} -> {}, {}", inputs.front(), describe(network.output()),
                     counted(network.parameter_count(), "parameter"));
}

std::string describe_index(const DataIndex& index) {
  if (index.columns.empty()) return counted(index.samples(), "sample");
  return std::format("{} in {} ({})", counted(index.samples(), "sample"),
                     counted(std::ssize(index.files), "file"),
                     describe_bytes(static_cast<double>(index.samples() * index.sample_bytes())));
}

std::string describe_merging(const Setup& setup) {
  const MergeConfig& merge = setup.config.merge;
  if (merge.mode == MergeMode::mpi_gradients) return "gradients summed over MPI at each";
  std::string text = counted(merges_per_epoch(setup), "merge") + " an epoch";
  if (const auto& warmup = merge.warmup)
    text += std::format(", after {} of merging every {}", counted(warmup->epochs, "epoch"), warmup->every);
  return merge.uses_mpi() ? text + ", over MPI" : text;
}

std::string describe_compute(const EpochRecord& epoch) {
  const Tally& training = epoch.training;
  const auto rate = [&](double seconds) {
    const double value = static_cast<double>(training.samples) / seconds;
    return value < 1000 ? figure(value) : with_commas(std::llround(value));
  };
  return std::format(
      "compute {} samples/s a worker in the last epoch; {} samples/s in all, with merges and validation\n"
      "no model was trained: --null-data repeats a few samples",
      rate(training.seconds - training.data_wait_seconds), rate(epoch.seconds));
}

/// Returns a path relative to the current directory if it lies below that directory, and otherwise unchanged.
std::string shown(const fs::path& path) {
  std::error_code unknown;
  const std::string relative = fs::proximate(path, unknown);
  return unknown || relative.starts_with("..") ? path.string() : relative;
}

}  // namespace

std::string describe_epoch(const Setup& setup, const Commit& commit) {
  const auto& [training, validation, seconds, retries, left_out] = commit.epoch;
  const bool is_null = setup.config.data.is_null;
  std::string line = std::format("epoch {}/{}  {}", commit.position.epoch, setup.config.train.epochs,
                                 is_null ? "null data" : "train loss " + figure(training.mean_loss()));
  if (validation.samples > 0 && !is_null)
    line += "  valid " + describe_metrics(metrics_of(setup, validation));
  line += std::format("  {}  {} samples/s", describe_seconds(seconds),
                      describe_rate(static_cast<double>(training.samples) / seconds));
  if (left_out > 0) line += std::format("  left out {}", left_out);
  return retries == 0 ? line : std::format("{}  retries {}", line, retries);
}

std::string describe_merge(const Setup& setup, const Commit& commit) {
  const Position& position = commit.position;
  const int64_t steps = steps_per_epoch(setup, position.shards);
  return std::format(
      "epoch {}/{}  {} {} at batch {}/{}  loss {}", position.epoch + (commit.ends_epoch() ? 0 : 1),
      setup.config.train.epochs, setup.config.merge.uses_mpi() ? "round" : "merge", commit.round,
      commit.ends_epoch() ? steps : position.step, steps, figure(commit.last_round.mean_loss()));
}

bool is_merge_news(const Setup& setup, const Commit& commit) {
  if (setup.config.data.is_null) return false;
  const MergeConfig& merge = setup.config.merge;
  return !commit.ends_epoch() || (!merge.uses_mpi() && merge.interval_in(commit.position.epoch - 1));
}

std::string describe_setup(const Setup& setup) {
  const TrainConfig& train = setup.config.train;
  if (setup.awaits_script()) {
    return std::format("model  {}\nplan   {}; the script will give the rest", describe_model(setup),
                       counted(train.shards, "shard"));
  }
  const int64_t steps = steps_per_epoch(setup, train.shards);
  std::string data = describe_index(setup.train);
  if (setup.config.data.valid) data += ", validated on " + describe_index(setup.valid);
  return std::format("data   {}\nmodel  {}\nplan   {} of {}, each of up to {} batches of {}; {}", data,
                     describe_model(setup), counted(train.epochs, "epoch"), counted(train.shards, "shard"),
                     with_commas(steps), train.batch_size, describe_merging(setup));
}

std::string describe_outcome(const WorkDir& work, const Setup& setup, const Commit& commit,
                             const History& history) {
  if (setup.config.data.is_null) return describe_compute(commit.epoch);
  std::string text;
  if (commit.last_gain && commit.stops_early(setup.config.train))
    text = std::format("stopped early: the validation {} has not improved since epoch {}\n",
                       setup.config.train.monitor, commit.last_gain->epoch);
  if (commit.stopped_within > commit.position.epoch) text = "stopped early: the script has left its loop\n";
  if (const PhaseSeconds totals = history.timeline.totals(); totals.total() > 0)
    text += std::format("time   {}: {}\n", describe_seconds(history.seconds), describe_shares(totals));
  text += std::format("report {}\n", shown(work.report()));
  text += std::format("model  {} ({})", shown(work.model()), counted(commit.position.epoch, "epoch"));
  if (commit.best) {
    text += std::format("\nbest   {} (epoch {}, valid {})", shown(work.best_model()), commit.best->epoch,
                        describe_metrics({{setup.config.train.monitor, commit.best->value}}));
  }
  return text;
}

}  // namespace shardtrain
