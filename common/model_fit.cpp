#include "common/model_fit.hpp"

#include "common/shard_plan.hpp"
#include "common/text.hpp"

namespace shardtrain {
namespace {

void check_column(const ColumnConfig& column, const StoredColumn& stored, const ConfigNode& place) {
  if (column.shape &&
      (!is_plausible(*column.shape) || element_count(*column.shape) != element_count(stored.shape))) {
    place.fail("samples of {} have the shape {}, which cannot become {}; `shape` leaves out the sample axis",
               quote(column.dataset), describe(stored.shape), describe(*column.shape));
  }
}

void check_columns(const ConfigFile& file, const Setup& setup, Split split, const std::string& key) {
  const auto& [files, inputs, targets] = setup.columns(split);
  if (inputs.size() > 1)
    file.column(key, "inputs", 1).fail("this model takes one input, found {}", inputs.size());
  if (targets.size() > 1)
    file.column(key, "targets", 1).fail("this model has one target, found {}", targets.size());
  check_column(inputs.front(), setup.index(split).columns.front(), file.column(key, "inputs", 0));
  check_column(targets.front(), setup.index(split).columns.back(), file.column(key, "targets", 0));
  if (setup.input_shape(split) != setup.input_shape() ||
      squeezed(setup.target_shape(split)) != squeezed(setup.target_shape())) {
    file.at(key).fail("has inputs of {} and targets of {}, but training has {} and {}",
                      describe(setup.input_shape(split)), describe(setup.target_shape(split)),
                      describe(setup.input_shape()), describe(setup.target_shape()));
  }
}

const ConfigNode& place_of_layer(const ConfigFile& file, std::size_t index) {
  return file.at(file.config().model.builtin ? "model.builtin" : std::format("model.layers[{}]", index));
}

Network checked_network(const ConfigFile& file, const Setup& setup) {
  try {
    return setup.network();
  } catch (const LayerError& error) {
    place_of_layer(file, error.index).fail("{}", error.what());
  } catch (const InputError& error) {
    place_of_layer(file, 0).fail("{}", error.what());
  }
}

void check_loss(const ConfigFile& file, const Setup& setup, const Network& network) {
  const Shape& output = network.output();
  const Shape target = setup.target_shape();
  const ConfigNode& place = file.at("train.loss");
  const Loss loss = setup.config.train.loss;
  if (loss == Loss::cross_entropy && output.front() < 2) {
    place.fail(
        "cross_entropy needs one output per class, and the model gives {}; for one yes-or-no output use "
        "bce_with_logits",
        describe(output));
  }
  const Shape wanted = setup.classes() ? Shape(output.begin() + 1, output.end()) : output;
  if (squeezed(target) != squeezed(wanted)) {
    place.fail("the model's output of {} needs {} of {}, found {}{}", describe(output),
               setup.classes() ? "class numbers" : "targets", describe(wanted), describe(target),
               output.size() > target.size() + 1 ? "; is a flatten layer missing?" : "");
  }
  // Both losses apply the function themselves; applied twice, it trains badly without any error.
  const LayerKind last = network.layers.back().kind;
  if ((loss == Loss::cross_entropy && last == LayerKind::softmax) ||
      (loss == Loss::bce_with_logits && last == LayerKind::sigmoid)) {
    place_of_layer(file, network.layers.size() - 1)
        .fail("{} takes raw scores; remove this last layer", place.text);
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

}  // namespace

void check_model_fit(const ConfigFile& file, const Setup& setup) {
  // Ranks come with the allocation, so an empty one merely takes part with weight zero.
  if (const int shards = setup.config.train.shards;
      shards > setup.train.samples() && !setup.config.merge.uses_mpi())
    file.at("train.shards")
        .fail("{} are more than the {}", counted(shards, "shard"),
              counted(setup.train.samples(), "training sample"));
  check_columns(file, setup, Split::train, "data.train");
  if (setup.config.data.valid) check_columns(file, setup, Split::valid, "data.valid");
  const Network network = checked_network(file, setup);
  if (network.parameter_count() == 0) file.at("model").fail("the model has no parameters to train");
  check_loss(file, setup, network);
  check_batch_norm(file, setup, network);
}

}  // namespace shardtrain
