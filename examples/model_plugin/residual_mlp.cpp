// A classifier with a skip connection, which a layer list cannot express, and a loss with label smoothing.
#include <torch/nn/modules/linear.h>

#include <shardtrain/model_plugin.hpp>

namespace {

using namespace shardtrain::plugin;

class ResidualMlp : public Model {
 public:
  ResidualMlp(const InputShapes& inputs, const Options& options) {
    const std::int64_t width = std::stol(options.at("width"));
    stem_ = register_module("stem", torch::nn::Linear(c10::multiply_integers(inputs.at(0)), width));
    block_ = register_module("block", torch::nn::Linear(width, width));
    head_ = register_module("head", torch::nn::Linear(width, std::stol(options.at("classes"))));
  }

  Tensors forward(const Tensors& inputs) override {
    const torch::Tensor hidden = stem_(inputs[0].flatten(1)).relu();
    return {head_(hidden + block_(hidden).relu())};
  }

  torch::Tensor loss(const Tensors& outputs, const Tensors& targets) override {
    return torch::cross_entropy_loss(outputs[0], targets[0], {}, at::Reduction::Mean, /*ignore_index=*/-100,
                                     /*label_smoothing=*/0.1);
  }

 private:
  torch::nn::Linear stem_{nullptr};
  torch::nn::Linear block_{nullptr};
  torch::nn::Linear head_{nullptr};
};

}  // namespace

SHARDTRAIN_MODEL_PLUGIN(ResidualMlp)
