#include "worker/models/plugin_model.hpp"

#include "lib/base/plugin_library.hpp"
#include "shardtrain/model_plugin.hpp"

namespace shardtrain {
namespace {

template <class Call>
auto guarded(std::string_view what, const Call& call) {
  try {
    return call();
  } catch (const c10::Error& error) {
    throw ModelError("the plugin's {} failed: {}", what, error.what_without_backtrace());
  } catch (const std::out_of_range& error) {
    throw ModelError("the plugin's {} failed: {}; is one of its options or inputs missing?", what,
                     error.what());
  } catch (const std::exception& error) {
    throw ModelError("the plugin's {} failed: {}", what, error.what());
  }
}

class PluginModel : public Model {
 public:
  PluginModel(const Setup& setup, at::Device device) {
    const PluginConfig& config = setup.config.model.plugin.value();
    const PluginLibrary library(config.file, "model");
    if (const std::string_view found = library.function<const char*()>("_libtorch")(); found != TORCH_VERSION)
      throw InputError("{} was built against LibTorch {}, and shardtrain against {}; rebuild it", config.file,
                       found, TORCH_VERSION);

    plugin::InputShapes inputs;
    for (std::size_t i = 0; i < setup.inputs(); ++i) inputs.push_back(setup.shape_for_model(Split::train, i));
    const auto make = library.function<plugin::Model*(const plugin::InputShapes&, const plugin::Options&)>();
    module_.reset(guarded("constructor", [&] { return make(inputs, config.options); }));
    module_->to(device);
    for (const auto& entry : module_->named_parameters()) adopt_weight(entry.key(), entry.value());
    for (const auto& entry : module_->named_buffers()) adopt_buffer(entry.key(), entry.value());
  }

  Tensors forward(const Tensors& inputs, bool training) override {
    module_->train(training);
    return guarded("forward", [&] { return module_->forward(inputs); });
  }

  at::Tensor own_loss(const Tensors& outputs, const Tensors& targets) override {
    const at::Tensor loss = guarded("loss", [&] { return module_->loss(outputs, targets); });
    return loss.defined() ? loss : Model::own_loss(outputs, targets);
  }

 private:
  std::shared_ptr<plugin::Model> module_;  ///< LibTorch's modules expect to be shared.
};

}  // namespace

std::unique_ptr<Model> open_plugin_model(const Setup& setup, at::Device device) {
  return std::make_unique<PluginModel>(setup, device);
}

}  // namespace shardtrain
