#pragma once

#include <vector>

#include "lib/base/error.hpp"
#include "lib/config/model_config.hpp"
#include "lib/weights/safetensors.hpp"

// A model's shapes are computed without LibTorch, so that a login node can check them.
namespace shardtrain {

/// A layer whose options are spelled out for each axis. Shapes are those of one sample.
struct PlacedLayer : Layer {
  Shape input;
  Shape output;
  Shape margins;      ///< The layer pads both sides of each axis by this much.
  Shape extra_zeros;  ///< Any such zeros are added first, in torch.nn.functional.pad's order.
  Shape weight;       ///< The shape is empty if the layer has no weight.
  Shape bias_shape;   ///< The shape is empty if the layer has no bias.
};

/// Layer `index` does not fit its input.
class LayerError : public InputError {
 public:
  LayerError(std::size_t layer_index, const char* message) : InputError("{}", message), index(layer_index) {}
  std::size_t index;
};

enum class Initialisation : std::uint8_t { pytorch, keras };

struct Network {
  std::vector<PlacedLayer> layers;
  Initialisation initialisation = Initialisation::pytorch;

  [[nodiscard]] const Shape& output() const { return layers.back().output; }
  /// Returns the state_dict entries of the equivalent torch.nn.Sequential.
  [[nodiscard]] std::vector<TensorEntry> tensors() const;
  [[nodiscard]] int64_t parameter_count() const;
};

/// Lays out the config's model for samples of these shapes.
Network plan_network(const ModelConfig& model, const Shape& input, const Shape& target);

}  // namespace shardtrain
