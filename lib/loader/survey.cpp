#include "lib/loader/survey.hpp"

#include <cmath>

#include "lib/base/host.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/indexer.hpp"
#include "lib/loader/read_plan.hpp"
#include "lib/plan/model_fit.hpp"
#include "lib/weights/checksum.hpp"

namespace shardtrain {
namespace {

DataIndex index_split(const ConfigFile& file, const SplitConfig& split, const std::string& key) {
  if (split.samples) return {.files = {{.samples = *split.samples}}};
  const std::vector<std::string>& typed = split.files.empty() ? file.config().data.train.files : split.files;
  return index_files(file, split, key,
                     retry_transient_io([&] { return find_files(file, typed, file.at(key)); }));
}

void hold_out(const ConfigFile& file, double fraction, Setup& setup) {
  const int64_t samples = setup.train.samples();
  const int64_t drawn = std::llround(fraction * static_cast<double>(samples));
  if (drawn == 0 || drawn == samples) {
    file.at("data.valid.fraction")
        .fail("{} of {} leaves none for {}", fraction, counted(samples, "sample"),
              drawn == 0 ? "validation" : "training");
  }
  const std::optional<int64_t> runs = choose_holdout_runs(drawn, setup.train.files.front().chunk_samples);
  setup.valid = setup.train;
  setup.train.holdout = {drawn, setup.config.train.seed, /*takes_drawn=*/false, runs};
  setup.valid.holdout = {drawn, setup.config.train.seed, /*takes_drawn=*/true, runs};
}

void check_buffers(const ConfigFile& file, const Setup& setup) {
  const LaunchConfig& launch = setup.config.launch;
  try {
    if (launch.memory)
      require_room_for_buffers(setup, static_cast<double>(*launch.memory << 20), "launch.memory");
    if (launch.is_local()) require_room_for_buffers(setup, host_memory(), "this host");
  } catch (const InputError& error) {
    file.at("data.buffer_samples").fail("{}", error.what());
  }
}

}  // namespace

SplitConfig with_names_of_training(SplitConfig valid, const Setup& setup) {
  for (std::size_t number = 0; number < setup.train.columns.size(); ++number) {
    ColumnConfig& own =
        number < setup.inputs() ? valid.inputs[number] : valid.targets[number - setup.inputs()];
    const ColumnConfig& trained = setup.column(Split::train, number);
    const StoredColumn& stored = setup.train.columns[number];
    if (own.fields != trained.fields || own.exclude != trained.exclude) continue;
    if (own.dataset == trained.dataset) own.dataset = stored.datasets;
    own.fields = stored.fields;
    if (own.dataset == stored.datasets || !own.fields.empty()) own.exclude.clear();
  }
  return valid;
}

std::string checksum_of_model(const ConfigFile& file) {
  const ModelConfig& model = file.config().model;
  if (!model.torchscript && !model.plugin) return "";
  try {
    return retry_transient_io(
        [&] { return checksum_of(model.plugin ? model.plugin->file : model.torchscript.value()); });
  } catch (const std::exception& error) {
    file.at(model.plugin ? "model.plugin" : "model.torchscript").fail("{}", error.what());
  }
}

Setup survey(const ConfigFile& file) {
  Setup setup{.config = file.config(), .model_checksum = checksum_of_model(file)};
  const DataConfig& data = setup.config.data;
  setup.train = index_split(file, data.train, "data.train");
  if (data.valid && data.valid->fraction) {
    hold_out(file, *data.valid->fraction, setup);
  } else if (data.valid) {
    setup.valid = index_split(file, with_names_of_training(*data.valid, setup), "data.valid");
  }
  check_model_fit(file, setup);
  setup.choose_merge_interval();
  if (setup.config.worker && (setup.config.script() == nullptr || setup.train.columns.empty())) return setup;
  check_buffers(file, setup);
  if (const auto& mebibytes = setup.config.launch.memory) {
    const int64_t left = (*mebibytes << 20) - static_cast<int64_t>(needed_buffer_bytes(setup));
    setup.spare_bytes = std::min(setup.spare_bytes, left / 4);  // the model needs memory too
  }
  return setup;
}

}  // namespace shardtrain
