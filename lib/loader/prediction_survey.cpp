#include "lib/loader/prediction_survey.hpp"

#include "lib/base/log.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/column.hpp"
#include "lib/loader/indexer.hpp"
#include "lib/loader/statistics.hpp"
#include "lib/loader/survey.hpp"
#include "lib/plan/augmentation.hpp"
#include "lib/plan/preprocessing.hpp"

namespace shardtrain {
namespace {

std::vector<std::string> files_to_predict(const ConfigFile& file, const std::vector<std::string>& given) {
  std::vector<std::string> absolute(given.size());
  std::ranges::transform(given, absolute.begin(),
                         [](const std::string& name) { return fs::absolute(name).string(); });
  if (!given.empty()) return find_files(file, absolute, {.origin = "--data"});
  const DataConfig& data = file.config().data;
  if (data.valid && !data.valid->files.empty())
    return find_files(file, data.valid->files, file.at("data.valid"));
  return find_files(file, data.train.files, file.at("data.train"));
}

bool holds(const DataConfig& data, const std::string& path, const std::vector<ColumnConfig>& columns) {
  try {
    const std::unique_ptr<DataFile> file = open_data_file(data, path);
    return std::ranges::all_of(columns, [&](const ColumnConfig& column) {
      return !file->datasets_matching(resolve_names(*file, column).datasets.front()).empty();
    });
  } catch (const InputError&) {
    return false;
  }
}

/// Adopts the run's transform, scale and offset if the config's differ. Validation keeps its own overrides.
void adopt_scales(const ColumnFacts& facts, std::size_t number, Setup& setup) {
  const auto scales = [](auto& column) { return std::tie(column.transform, column.scale, column.offset); };
  const ColumnConfig typed = setup.column(Split::train, number);
  if (scales(typed) == scales(facts)) return;
  log_warning(std::format("using the run's transform {}, scale {} and offset {} for {}, not the config's",
                          facts.transform, facts.scale, facts.offset, quote(typed.dataset.front())));
  DataConfig& data = setup.config.data;
  for (SplitConfig* split : {&data.train, data.valid ? &*data.valid : &data.train}) {
    ColumnConfig& column =
        number < setup.inputs() ? split->inputs[number] : split->targets[number - setup.inputs()];
    if (scales(column) == scales(typed)) scales(column) = scales(facts);
  }
}

/// Returns a setup with the run's preprocessing. Its training index holds only dataset and field names.
Setup as_trained(const ConfigFile& file, const TensorFile& weights) {
  Setup setup{.config = file.config(), .model_checksum = checksum_of_model(file)};
  const std::vector<ColumnFacts> facts = column_facts_in(weights);
  if (!facts.empty() && facts.size() != setup.inputs() + setup.targets())
    throw InputError("{} was trained on {} inputs and targets, but the config has {}",
                     weights.file().path().string(), facts.size(), setup.inputs() + setup.targets());
  for (std::size_t number = 0; number < facts.size(); ++number) {
    const auto& [statistics, transform, scale, offset, datasets, fields] = facts[number];
    adopt_scales(facts[number], number, setup);
    const ColumnConfig& typed = setup.column(Split::train, number);
    if (typed.standardize == statistics.mean.empty())
      throw InputError("{} was trained with `standardize: {}` for {}", weights.file().path().string(),
                       !typed.standardize, quote(typed.dataset.front()));
    setup.train.columns.push_back({.datasets = datasets.empty() ? typed.dataset : datasets,
                                   .fields = fields.empty() ? typed.fields : fields});
    if (number < setup.inputs()) setup.statistics.push_back(statistics);
  }
  return setup;
}

/// Returns a setup that indexes only the first training file, or nothing if the file cannot be read.
std::optional<Setup> glance_at_training_data(const ConfigFile& file) {
  try {
    const SplitConfig& train = file.config().data.train;
    return Setup{.config = file.config(),
                 .train = index_files(file, train, "data.train",
                                      {find_files(file, train.files, file.at("data.train")).front()})};
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// A built-in network's output has the shape of its targets, which is also the shape of its last bias.
Shape guess_target_shape(const ModelConfig& model, const TensorFile& weights) {
  std::vector<std::string> biases;
  for (const TensorEntry& tensor : weights.tensors()) {
    if (tensor.name.ends_with(".bias")) biases.push_back(tensor.name);
  }
  sort_naturally(biases);
  return model.builtin && !biases.empty() ? weights.find(biases.back())->shape : Shape{};
}

/// Removes all augmentation but validation's crop. `reference` is null or a setup that has targets.
void keep_validation_crop(const ConfigFile& file, const Setup* reference, Setup& setup) {
  std::optional<AugmentConfig>& augment = setup.config.data.augment;
  if (!augment) return;
  if (reference == nullptr && !augment->crop.empty() && !augment->crop_validation)
    file.at("data.augment")
        .fail(
            "with neither targets nor the training data at hand, `crop_validation` must say whether to crop");
  const bool crops =
      !augment->crop.empty() && (reference != nullptr ? Augmentation(*reference).affects(Split::valid, 0)
                                                      : augment->crop_validation == true);
  augment =
      crops ? std::optional(AugmentConfig{.crop = augment->crop, .crop_validation = true}) : std::nullopt;
}

void check_inputs(const Setup& setup) {
  for (std::size_t input = 0; input < setup.inputs(); ++input) {
    const StoredColumn& stored = setup.train.columns[input];
    const Shape shape = setup.arranged_shape(Split::train, input);
    if (element_count(shape) != element_count(stored.shape))
      throw InputError("samples of {} have the shape {}, which cannot become {}", quote(stored.name()),
                       describe(stored.shape), describe(shape));
    if (!setup.column(Split::train, input).standardize) continue;
    if (const auto trained = std::ssize(setup.statistics[input].mean); trained != (channel_count(shape)))
      throw InputError("samples of {} have the shape {}, but training had {}", quote(stored.name()),
                       describe(shape), counted(trained, "channel"));
  }
}

}  // namespace

PredictionSetup survey_for_prediction(const ConfigFile& file, const std::vector<std::string>& files,
                                      const TensorFile& weights) {
  Setup setup = as_trained(file, weights);
  // Weights that shardtrain did not write have no statistics.
  if (setup.lacks_statistics()) setup.statistics = measure_inputs(survey(file), [] {});

  DataConfig& data = setup.config.data;
  const std::vector<std::string> paths = files_to_predict(file, files);
  const bool is_like_validation = data.valid && holds(data, paths.front(), data.valid->inputs);
  const SplitConfig split = with_names_of_training(is_like_validation ? *data.valid : data.train, setup);
  const bool has_targets = holds(data, paths.front(), split.targets);
  setup.train = index_files(file, has_targets ? split : SplitConfig{.inputs = split.inputs},
                            is_like_validation ? "data.valid" : "data.train", paths);
  data.valid = data.train = split;

  const std::optional<Setup> trained = glance_at_training_data(file);
  for (std::size_t target = 0; target < setup.targets() && !has_targets; ++target) {
    ColumnConfig& column = data.train.targets[target];
    column.spatial = false;
    if (!trained) column.shape.reset();
    setup.train.columns.push_back(trained
                                      ? trained->train.columns[setup.inputs() + target]
                                      : StoredColumn{.datasets = column.dataset,
                                                     .shape = guess_target_shape(setup.config.model, weights),
                                                     .fields = column.fields});
  }
  data.valid = data.train;
  setup.valid = setup.train;
  check_inputs(setup);
  keep_validation_crop(file, trained ? &*trained : has_targets ? &setup : nullptr, setup);
  return {setup, has_targets ? TargetKnowledge::values
                 : trained   ? TargetKnowledge::layout
                             : TargetKnowledge::none};
}

}  // namespace shardtrain
