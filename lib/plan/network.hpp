#pragma once

#include <vector>

#include "lib/base/error.hpp"
#include "lib/config/model_config.hpp"
#include "lib/weights/safetensors.hpp"

// A model's shapes, worked out without LibTorch so that a login node can check them.
namespace shardtrain {

/// A layer whose options are spelled out for each axis. Shapes are those of one sample.
struct PlacedLayer : Layer {
  Shape input;
  Shape output;
  Shape margins;      ///< The layer's own padding, the same on both sides of an axis.
  Shape extra_zeros;  ///< Added first, as torch.nn.functional.pad takes them; empty for none.
  Shape weight;       ///< Empty if it has none.
  Shape bias_shape;   ///< Likewise.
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
  /// The state_dict of the same torch.nn.Sequential.
  [[nodiscard]] std::vector<TensorEntry> tensors() const;
  [[nodiscard]] int64_t parameter_count() const;
};

/// The config's model for samples of these shapes.
Network plan_network(const ModelConfig& model, const Shape& input, const Shape& target);

}  // namespace shardtrain
