#include "lib/plan/network.hpp"

#include <algorithm>

#include "lib/plan/cosmoflow.hpp"

namespace shardtrain {
namespace {

/// Returns the number of axes after the channels. Throws unless it is `wanted` or, by default, 1 to 3.
std::size_t spatial_axes(const Shape& input, std::optional<std::size_t> wanted = std::nullopt) {
  const std::size_t axes = input.size() - 1;
  if (wanted ? axes == *wanted : axes >= 1 && axes <= 3) return axes;
  const std::string hint = axes + 1 == wanted ? "; the input's `shape` can add a channel axis" : "";
  throw InputError("expected samples with channels and {} more axes, found the shape {}{}",
                   wanted ? std::to_string(*wanted) : "1 to 3", describe(input), hint);
}

Shape for_each_axis(const Shape& given, std::size_t axes, std::string_view option) {
  if (given.size() == axes) return given;
  if (given.size() == 1) return Shape(axes, given.front());
  throw InputError("expected 1 or {} numbers as {}, found {}", axes, option, describe(given));
}

/// Pads as PyTorch's "same" does: an odd amount puts the extra zero at the end.
void pad_to_same(PlacedLayer& layer) {
  if (std::ranges::max(layer.stride) != 1) throw InputError("padding 'same' needs a stride of 1");
  for (std::size_t axis = 0; axis < layer.kernel.size(); ++axis) {
    const int64_t total = layer.dilation[axis] * (layer.kernel[axis] - 1);
    layer.margins.push_back(total / 2);
    layer.extra_zeros.insert(layer.extra_zeros.begin(), {0, total % 2});
  }
  if (std::ranges::max(layer.extra_zeros) == 0) layer.extra_zeros.clear();
}

void place_window(PlacedLayer& layer, std::size_t axes, const Shape& default_stride) {
  layer.stride = for_each_axis(layer.stride.empty() ? default_stride : layer.stride, axes, "stride");
  layer.kernel = for_each_axis(layer.kernel, axes, "kernel");
  layer.dilation = for_each_axis(layer.dilation, axes, "dilation");
  if (!layer.padding) return pad_to_same(layer);

  layer.margins = for_each_axis(*layer.padding, axes, "padding");
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const int64_t reach = layer.dilation[axis] * (layer.kernel[axis] - 1) + 1;
    const int64_t room = layer.input[axis + 1] + 2 * layer.margins[axis] - reach;
    if (room < 0) {
      throw InputError("the kernel {} is larger than its input {}", describe(layer.kernel),
                       describe(layer.input));
    }
    layer.output[axis + 1] = room / layer.stride[axis] + 1;
  }
}

void require_divisible(int64_t channels, int64_t groups) {
  if (channels % groups != 0) throw InputError("{} channels do not divide into {} groups", channels, groups);
}

void place_convolution(PlacedLayer& layer, std::size_t axes) {
  place_window(layer, spatial_axes(layer.input, axes), {1});
  require_divisible(layer.input[0], layer.groups);
  require_divisible(layer.out, layer.groups);
  layer.output[0] = layer.out;
  layer.weight = {layer.out, layer.input[0] / layer.groups};
  layer.weight.insert(layer.weight.end(), layer.kernel.begin(), layer.kernel.end());
  if (layer.bias) layer.bias_shape = {layer.out};
}

void place_pooling(PlacedLayer& layer) {
  for_each_axis(layer.kernel, spatial_axes(layer.input), "kernel");
  place_window(layer, spatial_axes(layer.input), layer.kernel);
  for (std::size_t axis = 0; axis < layer.kernel.size(); ++axis) {
    if (layer.margins[axis] > layer.kernel[axis] / 2) {
      throw InputError("expected padding of at most half the kernel {}, found {}", describe(layer.kernel),
                       describe(layer.margins));
    }
  }
}

void place_zero_padding(PlacedLayer& layer) {
  const std::size_t axes = spatial_axes(layer.input);
  layer.extra_zeros = for_each_axis(layer.padding.value_or(Shape{0}), 2 * axes, "padding");
  for (std::size_t i = 0; i < 2 * axes; ++i) layer.output[axes - i / 2] += layer.extra_zeros[i];
}

void place_normalisation(PlacedLayer& layer, const Shape& covered) {
  if (layer.affine) layer.weight = layer.bias_shape = covered;
}

void place_layer_norm(PlacedLayer& layer) {
  if (layer.axes > std::ssize(layer.input)) {
    throw InputError("cannot cover {} axes of the shape {}", layer.axes, describe(layer.input));
  }
  layer.size.assign(layer.axes == 0 ? layer.input.begin() : layer.input.end() - layer.axes,
                    layer.input.end());
  place_normalisation(layer, layer.size);
}

PlacedLayer place(const Layer& options, const Shape& input) {
  PlacedLayer layer{options, input, input};
  switch (layer.kind) {
    case LayerKind::conv1d: place_convolution(layer, 1); break;
    case LayerKind::conv2d: place_convolution(layer, 2); break;
    case LayerKind::conv3d: place_convolution(layer, 3); break;
    case LayerKind::max_pool:
    case LayerKind::avg_pool: place_pooling(layer); break;
    case LayerKind::adaptive_avg_pool:
      layer.size = for_each_axis(layer.size, spatial_axes(input), "size");
      std::ranges::copy(layer.size, layer.output.begin() + 1);
      break;
    case LayerKind::zero_pad: place_zero_padding(layer); break;
    case LayerKind::group_norm: require_divisible(input[0], layer.groups); [[fallthrough]];
    case LayerKind::batch_norm: place_normalisation(layer, {input[0]}); break;
    case LayerKind::layer_norm: place_layer_norm(layer); break;
    case LayerKind::linear:
      layer.output.back() = layer.out;
      layer.weight = {layer.out, input.back()};
      if (layer.bias) layer.bias_shape = {layer.out};
      break;
    case LayerKind::flatten: layer.output = {element_count(input)}; break;
    default: break;  // the other layers keep the shape
  }
  if (!is_plausible(layer.output) || !is_plausible(layer.weight)) {
    throw InputError("too large: its output has the shape {}", describe(layer.output));
  }
  return layer;
}

}  // namespace

std::vector<TensorEntry> Network::tensors() const {
  std::vector<TensorEntry> entries;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const PlacedLayer& layer = layers[index];
    const auto add = [&](std::string_view name, const Shape& shape, ElementType type = ElementType::f32) {
      entries.push_back({.name = std::format("{}.{}", index, name), .type = type, .shape = shape});
    };
    if (!layer.weight.empty()) add("weight", layer.weight);
    if (!layer.bias_shape.empty()) add("bias", layer.bias_shape);
    if (layer.kind == LayerKind::batch_norm) {
      add("running_mean", {layer.input[0]});
      add("running_var", {layer.input[0]});
      add("num_batches_tracked", {}, ElementType::i64);
    }
  }
  return entries;
}

int64_t Network::parameter_count() const {
  int64_t count = 0;
  for (const PlacedLayer& layer : layers) {
    for (const Shape& shape : {layer.weight, layer.bias_shape})
      count += shape.empty() ? 0 : element_count(shape);
  }
  return count;
}

Network plan_network(const ModelConfig& model, const Shape& input, const Shape& target) {
  Network network{.initialisation = model.builtin ? Initialisation::keras : Initialisation::pytorch};
  const auto builtin_layers = model.builtin == "cosmoflow" ? cosmoflow_layers : mlperf_cosmoflow_layers;
  for (const Layer& layer : model.builtin ? builtin_layers(input, element_count(target)) : model.layers) {
    try {
      // A sample that is a single number is one feature.
      const Shape& shape = network.layers.empty() ? input : network.output();
      network.layers.push_back(place(layer, shape.empty() ? Shape{1} : shape));
    } catch (const InputError& error) {
      throw LayerError(network.layers.size(), error.what());
    }
  }
  return network;
}

}  // namespace shardtrain
