#include "lib/plan/network.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

const ModelConfig& cosmoflow() {
  static const ModelConfig config{.builtin = "cosmoflow"};
  return config;
}

std::vector<std::string> names_of(const Network& network) {
  std::vector<std::string> names;
  for (const TensorEntry& tensor : network.tensors()) names.push_back(tensor.name);
  return names;
}

TEST_CASE("CosmoFlow at full size has the original's parameter count") {
  CHECK(plan_network(cosmoflow(), {12, 128, 128, 128}, {4}).parameter_count() == 9'444'140);
}

TEST_CASE("CosmoFlow fits any cube, with the same tensor names") {
  const std::vector<std::string> names = names_of(plan_network(cosmoflow(), {12, 128, 128, 128}, {4}));
  for (const Shape& input : {Shape{4, 64, 64, 64}, {1, 16, 16, 16}, {2, 1, 1, 1}, {3, 50, 27, 9}}) {
    const Network network = plan_network(cosmoflow(), input, {3});
    CHECK(network.output() == Shape{3});
    CHECK(names_of(network) == names);
  }
}

TEST_CASE("CosmoFlow notices channels that are still last") {
  CHECK_THROWS_WITH_AS(plan_network(cosmoflow(), {128, 128, 128, 12}, {4}),
                       doctest::Contains("channels: last"), InputError);
}

TEST_CASE("a layer that does not fit its input is refused") {
  const auto check_refused = [](const Layer& layer, const char* message) {
    CHECK_THROWS_WITH_AS(plan_network({.layers = {layer}}, {6, 8, 8}, {}), doctest::Contains(message),
                         LayerError);
  };
  check_refused({.kind = LayerKind::conv3d, .out = 1, .kernel = {3}}, "channels and 3 more axes");
  check_refused({.kind = LayerKind::conv2d, .out = 1, .kernel = {3, 3, 3}}, "1 or 2 numbers as kernel");
  check_refused({.kind = LayerKind::conv2d, .out = 4, .kernel = {3}, .groups = 4},
                "6 channels do not divide");
  check_refused({.kind = LayerKind::conv2d, .out = 1, .kernel = {3}, .stride = {2}, .padding = {}},
                "a stride of 1");
  check_refused({.kind = LayerKind::max_pool, .kernel = {2}, .padding = Shape{2}}, "at most half the kernel");
  check_refused({.kind = LayerKind::layer_norm, .axes = 4}, "cannot cover 4 axes");
}

}  // namespace
}  // namespace shardtrain
