#pragma once

#include <torch/nn/module.h>
#include <torch/version.h>

#include <vector>

#include "shardtrain/plugin.hpp"

// A model in a shared library, for `model.plugin`. Build it against the LibTorch that shardtrain uses.
namespace shardtrain::plugin {

/// Its registered parameters and buffers are trained, merged and saved under their names. It must keep no
/// other state between calls. LibTorch's generator is seeded before it is made, and before each step.
class Model : public torch::nn::Module {
 public:
  using Tensors = std::vector<torch::Tensor>;

  /// Takes a batch of each of `data.inputs`.
  virtual Tensors forward(const Tensors& inputs) = 0;
  /// For `train.loss: model`: the mean loss of a batch.
  virtual torch::Tensor loss(const Tensors& /*outputs*/, const Tensors& /*targets*/) { return {}; }
};

/// The shape of one sample of each input.
using InputShapes = std::vector<std::vector<std::int64_t>>;

}  // namespace shardtrain::plugin

/// Exports a Model that is made from `(const InputShapes&, const Options&)`.
#define SHARDTRAIN_MODEL_PLUGIN(Network)                                                           \
  extern "C" [[gnu::visibility("default")]] int shardtrain_model_version() {                       \
    return shardtrain::plugin::version;                                                            \
  }                                                                                                \
  extern "C" [[gnu::visibility("default")]] const char* shardtrain_model_libtorch() {              \
    return TORCH_VERSION;                                                                          \
  }                                                                                                \
  extern "C" [[gnu::visibility("default")]] shardtrain::plugin::Model* shardtrain_model(           \
      const shardtrain::plugin::InputShapes& inputs, const shardtrain::plugin::Options& options) { \
    return new Network(inputs, options);                                                           \
  }
