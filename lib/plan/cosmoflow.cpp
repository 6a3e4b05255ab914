#include "lib/plan/cosmoflow.hpp"

#include <algorithm>
#include <array>

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

struct Block {
  int64_t channels;
  int64_t stride;
  bool pools;
};

constexpr auto convolution_blocks = std::to_array<Block>({{16, 1, true},
                                                          {32, 1, true},
                                                          {64, 1, true},
                                                          {128, 2, true},
                                                          {256, 1, true},
                                                          {256, 1, false},
                                                          {256, 1, false}});

/// Returns Keras's "same" padding for stride 2, which on an even side is a single zero at the end.
Layer padding_for_stride_two(const Shape& sides) {
  Shape zeros;
  for (const int64_t side : sides) zeros.insert(zeros.begin(), {side % 2, 1});
  return {.kind = LayerKind::zero_pad, .padding = zeros};
}

Shape sides_of_cube(const Shape& input) {
  if (input.size() != 4) {
    throw InputError("expected samples of [channels, depth, height, width], found the shape {}",
                     describe(input));
  }
  if (input[1] == input[0] && input[2] == input[0] && input[3] != input[0]) {
    throw InputError("the shape {} has its channels last; add `channels: last` to the input",
                     describe(input));
  }
  return {input.begin() + 1, input.end()};
}

/// Halves each side. A side of 1 is pooled by 1, so that small cubes keep the full-size tensor names.
Layer halve(Shape& sides, LayerKind pooling) {
  Layer pool{.kind = pooling};
  for (int64_t& side : sides) side /= pool.kernel.emplace_back(std::min<int64_t>(side, 2));
  return pool;
}

}  // namespace

std::vector<Layer> cosmoflow_layers(const Shape& input, int64_t outputs) {
  const Layer batch_norm{.kind = LayerKind::batch_norm, .eps = 1e-3, .momentum = 0.01};
  const Layer relu{.kind = LayerKind::relu};
  const Layer dropout{.kind = LayerKind::dropout, .p = 0.05};

  std::vector<Layer> layers{batch_norm};
  Shape sides = sides_of_cube(input);
  for (const Block& block : convolution_blocks) {
    if (block.stride == 2) layers.push_back(padding_for_stride_two(sides));
    layers.push_back({.kind = LayerKind::conv3d,
                      .out = block.channels,
                      .kernel = {3},
                      .stride = {block.stride},
                      .padding = Shape{block.stride == 2 ? 0 : 1}});
    layers.insert(layers.end(), {batch_norm, relu});
    for (int64_t& side : sides) side = divide_up(side, block.stride);
    if (block.pools) layers.push_back(halve(sides, LayerKind::avg_pool));
  }
  layers.insert(layers.end(), {{.kind = LayerKind::flatten}, dropout});
  for (const int64_t width : {2048, 256}) {
    layers.insert(layers.end(), {{.kind = LayerKind::linear, .out = width}, dropout, relu});
  }
  layers.push_back({.kind = LayerKind::linear, .out = outputs});
  return layers;
}

std::vector<Layer> mlperf_cosmoflow_layers(const Shape& input, int64_t outputs) {
  const Layer leaky_relu{.kind = LayerKind::leaky_relu, .negative_slope = 0.3};  // Keras's slope
  const Layer dropout{.kind = LayerKind::dropout, .p = 0.5};

  std::vector<Layer> layers;
  Shape sides = sides_of_cube(input);
  for (const int64_t channels : {32, 64, 128, 256, 512}) {
    layers.push_back({.kind = LayerKind::conv3d, .out = channels, .kernel = {3}, .padding = Shape{1}});
    layers.insert(layers.end(), {leaky_relu, halve(sides, LayerKind::max_pool)});
  }
  layers.push_back({.kind = LayerKind::flatten});
  for (const int64_t width : {128, 64}) {
    layers.insert(layers.end(), {{.kind = LayerKind::linear, .out = width}, leaky_relu, dropout});
  }
  layers.insert(layers.end(), {{.kind = LayerKind::linear, .out = outputs},
                               {.kind = LayerKind::tanh},
                               {.kind = LayerKind::scale, .factor = 1.2}});
  return layers;
}

}  // namespace shardtrain
