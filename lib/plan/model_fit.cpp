#include "lib/plan/model_fit.hpp"

#include "lib/base/text.hpp"
#include "lib/plan/augmentation.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {
namespace {

void check_columns(const ConfigFile& file, const Setup& setup, Split split, const std::string& key) {
  const bool is_layer_list = setup.config.model.is_layer_list();
  if (is_layer_list && setup.inputs() > 1) {
    file.column(key, "inputs", 1)
        .fail("a layer list takes one input, found {}; {{dataset: [a, b]}} stacks datasets into one",
              setup.inputs());
  }
  if (is_layer_list && setup.targets() > 1) {
    file.column(key, "targets", 1)
        .fail("a layer list has one target, found {}; {{dataset: [a, b]}} stacks datasets into one",
              setup.targets());
  }
  for (std::size_t number = 0; number < setup.inputs() + setup.targets(); ++number) {
    const bool is_input = number < setup.inputs();
    const ConfigNode& place =
        is_input ? file.column(key, "inputs", number) : file.column(key, "targets", number - setup.inputs());
    const StoredColumn& stored = setup.index(split).columns[number];
    const Shape shape = setup.arranged_shape(split, number);
    if (!is_plausible(shape) || element_count(shape) != element_count(stored.shape)) {
      place.fail(
          "samples of {} have the shape {}, which cannot become {}; `shape` leaves out the sample axis",
          quote(stored.name()), describe(stored.shape), describe(shape));
    }
    if (setup.column(split, number).dtype != "auto" && (is_layer_list || setup.loss_of(number) != nullptr))
      place.fail("`dtype` is for the inputs and the own loss of model.torchscript and model.plugin");
    const Shape trained = setup.arranged_shape(Split::train, number);
    if (is_input ? shape != trained : squeezed(shape) != squeezed(trained)) {
      file.at(key).fail("has {} of {}, but training has {}", is_input ? "inputs" : "targets", describe(shape),
                        describe(trained));
    }
  }
}

const ConfigNode& place_of_layer(const ConfigFile& file, std::size_t index) {
  return file.at(file.config().model.builtin ? "model.builtin" : std::format("model.layers[{}]", index));
}

Network checked_network(const ConfigFile& file, const Setup& setup, Split split) {
  try {
    return setup.network(split);
  } catch (const LayerError& error) {
    place_of_layer(file, error.index).fail("{}", error.what());
  } catch (const InputError& error) {
    place_of_layer(file, 0).fail("{}", error.what());
  }
}

void check_output(const LossConfig& loss, const Shape& output, const Shape& target) {
  const bool has_classes = loss.name == Loss::cross_entropy;
  const int64_t channels = channel_count(output);
  if (has_classes && channels < 2) {
    throw InputError(
        "cross_entropy needs one output per class, and the model gives {}; for one yes-or-no output use "
        "bce_with_logits",
        describe(output));
  }
  const bool has_numbers = has_classes && squeezed(output) != squeezed(target);
  const Shape wanted = has_numbers ? Shape(output.begin() + 1, output.end()) : output;
  if (squeezed(target) != squeezed(wanted)) {
    throw InputError("the model's output of {} needs {} of {}, found {}{}", describe(output),
                     has_numbers ? "class numbers" : "targets", describe(wanted), describe(target),
                     output.size() > target.size() + 1 ? "; is a flatten layer missing?" : "");
  }
  if (loss.ignore_index && !has_numbers)
    throw InputError("ignore_index needs class numbers, found probabilities");
  for (const auto& [key, weights] : {std::pair{"weight", &loss.weight}, {"pos_weight", &loss.pos_weight}}) {
    if (weights->size() > 1 && std::ssize(*weights) != channels)
      throw InputError("{}: expected {}, as the model's output is {}; found {}", key,
                       counted(channels, "number"), describe(output), weights->size());
  }
}

void check_loss(const ConfigFile& file, const Setup& setup, Split split, const Network& network) {
  try {
    check_outputs(setup, split, {network.output()});
  } catch (const InputError& error) {
    file.at("train.loss").fail("{}", error.what());
  }
  // Both losses apply softmax or sigmoid themselves. Applying it twice trains badly without any error.
  const Loss loss = setup.config.train.loss.front().name;
  const LayerKind last = network.layers.back().kind;
  if ((loss == Loss::cross_entropy && last == LayerKind::softmax) ||
      (loss == Loss::bce_with_logits && last == LayerKind::sigmoid)) {
    place_of_layer(file, network.layers.size() - 1)
        .fail("{} takes raw scores; remove this last layer",
              loss == Loss::cross_entropy ? "cross_entropy" : "bce_with_logits");
  }
}

void check_batch_norm(const ConfigFile& file, const Setup& setup, const Network& network) {
  const TrainConfig& train = setup.config.train;
  const int64_t smallest_shard = std::max<int64_t>(1, setup.train.samples() / train.shards);
  if (std::min(train.batch_size, smallest_shard) > 1) return;
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    const PlacedLayer& layer = network.layers[i];
    if (layer.kind == LayerKind::batch_norm && element_count(layer.input) == layer.input.front()) {
      place_of_layer(file, i).fail("batch_norm of the shape {} needs at least 2 samples a batch, but {} is 1",
                                   describe(layer.input),
                                   train.batch_size == 1 ? "batch_size" : "the smallest shard");
    }
  }
}

void check_layer_list(const ConfigFile& file, const Setup& setup) {
  const Network network = checked_network(file, setup, Split::train);
  if (network.parameter_count() == 0) file.at("model").fail("the model has no parameters to train");
  check_loss(file, setup, Split::train, network);
  check_batch_norm(file, setup, network);
  if (!setup.config.data.valid) return;
  const Network uncropped = checked_network(file, setup, Split::valid);
  if (uncropped.tensors() != network.tensors())
    file.at("data.augment").fail("the model takes only crops, so it needs `crop_validation: true`");
  check_loss(file, setup, Split::valid, uncropped);
}

}  // namespace

void check_output_count(const Setup& setup, const std::vector<Shape>& outputs) {
  if (!setup.config.train.has_own_loss() && outputs.size() != setup.targets()) {
    throw InputError(
        "the model gives {} for {}; expected one for each, or a loss of its own with `train.loss: model`",
        counted(std::ssize(outputs), "output"), counted(static_cast<int64_t>(setup.targets()), "target"));
  }
}

void check_outputs(const Setup& setup, Split split, const std::vector<Shape>& outputs) {
  if (setup.config.train.has_own_loss()) return;
  check_output_count(setup, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::size_t column = setup.inputs() + i;
    try {
      check_output(setup.config.train.loss[i], outputs[i], setup.shape_for_model(split, column));
    } catch (const InputError& error) {
      if (outputs.size() == 1) throw;
      throw InputError("target {}: {}", quote(setup.train.columns[column].name()), error.what());
    }
  }
}

void check_model_fit(const ConfigFile& file, const Setup& setup) {
  // The allocation decides the number of MPI ranks, so a rank without samples takes part with weight zero.
  if (const int shards = setup.config.train.shards;
      shards > setup.train.samples() && !setup.config.merge.uses_mpi())
    file.at("train.shards")
        .fail("{} are more than the {}", counted(shards, "shard"),
              counted(setup.train.samples(), "training sample"));
  check_columns(file, setup, Split::train, "data.train");
  if (setup.config.data.valid) check_columns(file, setup, Split::valid, "data.valid");
  try {
    (void)Augmentation(setup);
  } catch (const InputError& error) {
    file.at("data.augment").fail("{}", error.what());
  }
  if (setup.config.model.is_layer_list()) check_layer_list(file, setup);
}

}  // namespace shardtrain
