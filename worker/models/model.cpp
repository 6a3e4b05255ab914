#include "worker/models/model.hpp"

#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "lib/base/text.hpp"
#include "lib/plan/model_fit.hpp"
#include "lib/plan/start_weights.hpp"
#include "lib/weights/checksum.hpp"
#include "lib/weights/weights.hpp"
#include "worker/device/runtime.hpp"
#include "worker/models/layer_list.hpp"
#include "worker/models/plugin_model.hpp"
#include "worker/models/script_model.hpp"

namespace shardtrain {
namespace {

std::unique_ptr<Model> open_model(const Setup& setup, at::Device device) {
  const ModelConfig& config = setup.config.model;
  if (config.is_layer_list()) return std::make_unique<LayerList>(setup.network(), device);
  const std::string file = config.plugin ? config.plugin->file : config.torchscript.value();
  if (checksum_of(file) != setup.model_checksum) throw InputError("{} has changed since the run began", file);
  seed_generators(device, setup.config.train.seed);
  return config.plugin ? open_plugin_model(setup, device) : open_script_model(setup, device);
}

}  // namespace

at::Tensor Model::own_loss(const Tensors& /*outputs*/, const Tensors& /*targets*/) {
  throw InputError("train.loss is 'model', but the model has no loss of its own");
}

NamedTensors Model::parameters() const {
  NamedTensors trained;
  std::set<const at::TensorImpl*> seen;
  for (const NamedTensor& named : weights_) {
    if (named.tensor.requires_grad() && seen.insert(named.tensor.unsafeGetTensorImpl()).second)
      trained.push_back(named);
  }
  return trained;
}

std::set<std::string> Model::buffer_names() const {
  std::set<std::string> names;
  for (const NamedTensor& buffer : buffers_) names.insert(buffer.name);
  return names;
}

void Model::adopt_weight(const std::string& name, const at::Tensor& tensor) {
  if (tensor.is_complex()) (void)entry_for({name, tensor});  // This throws, and says what to do.
  if (tensor.requires_grad() && tensor.scalar_type() != at::kFloat)
    throw InputError("parameter {} is {}, expected Float; convert the model with .float()", quote(name),
                     toString(tensor.scalar_type()));
  // The fused optimizers iterate over raw memory, so each parameter must be dense.
  if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.detach().contiguous());
  const auto overlaps = [&](const NamedTensor& other) {
    return !other.tensor.is_same(tensor) && tensor.numel() > 0 &&
           other.tensor.data_ptr() == tensor.data_ptr();
  };
  if (const auto other = std::ranges::find_if(weights_, overlaps); other != weights_.end()) {
    throw InputError(
        "parameters {} and {} share memory without being one; tie them as in `b.weight = a.weight`",
        quote(other->name), quote(name));
  }
  weights_.push_back({name, tensor});
}

void Model::adopt_buffer(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.is_non_overlapping_and_dense())
    tensor.set_data(tensor.contiguous());  // values cannot be loaded into an expanded tensor
  if (!tensor.isfinite().all().item<bool>()) masks_.insert(name);
  buffers_.push_back({name, tensor});
}

void Model::freeze(const std::vector<std::string>& patterns) {
  std::vector<std::string> names(weights_.size());
  std::ranges::transform(weights_, names.begin(), &NamedTensor::name);
  for (const std::string& pattern : patterns) {
    bool has_matched = false;
    for (const auto& [name, tensor] : weights_) {
      if (!is_named_by(name, pattern)) continue;
      tensor.set_requires_grad(false);
      has_matched = true;
    }
    if (!has_matched)
      throw InputError("model.freeze: {} names no parameter; the model has {}", quote(pattern),
                       list_some(names));
  }
}

std::vector<std::string> Model::load(const StartWeights& start) const {
  const TensorFile file = open_verified(start.file);
  NamedTensors tensors = state();
  // Some writers store a tied tensor under one name alone.
  std::set<const at::TensorImpl*> stored;
  for (const auto& [name, tensor] : tensors) {
    if (file.find(name) != nullptr) stored.insert(tensor.unsafeGetTensorImpl());
  }
  std::erase_if(tensors, [&](const NamedTensor& named) {
    return file.find(named.name) == nullptr && stored.contains(named.tensor.unsafeGetTensorImpl());
  });

  std::vector<TensorEntry> wanted(tensors.size());
  std::ranges::transform(tensors, wanted.begin(), entry_for);
  std::vector<std::string> warnings;
  const std::set<std::string> chosen = choose_start_weights(start, file, wanted, warnings);
  std::erase_if(tensors, [&](const NamedTensor& named) { return !chosen.contains(named.name); });
  load_tensors(file, tensors);
  return warnings;
}

Tensors Model::rehearse(const Setup& setup, Split split) {
  const at::NoGradGuard no_gradients;
  Tensors kept;
  for (const NamedTensor& buffer : buffers_) kept.push_back(buffer.tensor.clone());
  const Tensors inputs =
      zeros_for(setup, split, {0, static_cast<int64_t>(setup.inputs())}, weights_.front().tensor.device());
  Tensors outputs = forward(inputs, /*training=*/false);
  settle();
  for (std::size_t i = 0; i < kept.size(); ++i) buffers_[i].tensor.copy_(kept[i]);

  for (const at::Tensor& output : outputs) {
    if (!setup.config.train.has_own_loss() && (output.dim() == 0 || output.size(0) != inputs.front().size(0)))
      throw InputError("the model gives {} for a batch of {}; expected the samples on the first axis",
                       describe(output.sizes().vec()), inputs.front().size(0));
  }
  return outputs;
}

std::unique_ptr<Model> make_model(Setup& setup, at::Device device) {
  std::unique_ptr<Model> model = open_model(setup, device);
  model->freeze(setup.config.model.freeze);
  if (model->parameters().empty())
    throw InputError("the model has no parameters to train, or all are frozen");
  setup.outputs = setup.config.model.is_layer_list() ? std::vector<Shape>{setup.network().output()}
                                                     : sample_shapes(model->rehearse(setup, Split::train));
  check_output_count(setup, setup.outputs);
  return model;
}

Tensors zeros_for(const Setup& setup, Split split, Range columns, at::Device device) {
  Tensors batches;
  for (int64_t column = columns.first; column < columns.last; ++column) {
    Shape shape = setup.shape_for_model(split, column);
    shape.insert(shape.begin(), std::min<int64_t>(setup.config.train.batch_size, 2));
    batches.push_back(at::zeros(
        shape, at::TensorOptions(setup.is_integer(column) ? at::kLong : at::kFloat).device(device)));
  }
  return batches;
}

std::vector<Shape> sample_shapes(const Tensors& batches) {
  std::vector<Shape> shapes;
  for (const at::Tensor& batch : batches)
    shapes.push_back(batch.sizes().slice(batch.dim() > 0 ? 1 : 0).vec());
  return shapes;
}

}  // namespace shardtrain
