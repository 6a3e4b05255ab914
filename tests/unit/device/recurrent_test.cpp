#include "worker/device/recurrent.hpp"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "tests/unit/device/doctest_after_libtorch.hpp"
#include "worker/device/tensor_io.hpp"

namespace shardtrain {
namespace {

constexpr int64_t layers = 3;
constexpr int64_t features = 5;
constexpr int64_t hidden = 4;

/// The arguments of each call to cuDNN's flattening, which the CPU lacks: the number of weights, and then
/// those from weight_stride0 to num_layers.
std::vector<std::vector<int64_t>> flattened;

void record_flattening(const c10::OperatorHandle& /*operation*/, torch::jit::Stack* stack) {
  const torch::jit::Stack arguments = torch::jit::pop(*stack, 9);
  flattened.push_back({std::ssize(arguments[0].toTensorVector())});
  for (const c10::IValue& number : std::span(arguments).subspan(1, 6))
    flattened.back().push_back(number.toInt());
  stack->emplace_back(at::empty({0}));
}

torch::Library pretend_to_have_cudnn() {
  flattened.clear();
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::AutogradCPU, __FILE__, __LINE__);
  // Only the weights are accepted, as LibTorch would call cuDNN for an accepted input.
  library.impl(
      "cudnn_is_acceptable",
      +[](const at::Tensor& tensor) { return tensor.is_leaf() && tensor.requires_grad(); });
  library.impl("_cudnn_rnn_flatten_weight", torch::CppFunction::makeFromBoxedFunction<&record_flattening>());
  return library;
}

/// Three bidirectional layers with biases.
struct Recurrent {
  Recurrent(int64_t gates, int64_t projection) : output(projection > 0 ? projection : hidden) {
    for (int64_t part = 0; part < 2 * layers; ++part) {
      const int64_t rows = gates * hidden;
      weights.insert(weights.end(), {at::randn({rows, part < 2 ? features : 2 * output}),
                                     at::randn({rows, output}), at::randn({rows}), at::randn({rows})});
      if (projection > 0) weights.push_back(at::randn({projection, hidden}));
    }
    for (const at::Tensor& weight : weights) weight.requires_grad_();
  }

  /// What `forward` returns under one seed, and then the weights' gradients.
  template <class Forward>
  [[nodiscard]] Tensors outcome(const Forward& forward) const {
    at::manual_seed(1);
    Tensors tensors = std::apply([](const auto&... returned) { return Tensors{returned...}; }, forward());
    (tensors.front().square().sum() + tensors.back().sum()).backward();
    for (const at::Tensor& weight : weights) tensors.push_back(std::exchange(weight.mutable_grad(), {}));
    return tensors;
  }

  /// Checks that the override changes no value, in a first step and a second.
  template <class Forward>
  void compare(const Forward& forward) const {
    const Tensors expected = outcome(forward);
    const torch::Library cudnn = pretend_to_have_cudnn();
    const torch::Library override = override_recurrent_layers(at::kCPU);
    for (int step = 0; step < 2; ++step) {
      const Tensors actual = outcome(forward);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        REQUIRE(actual.at(i).sizes() == expected[i].sizes());
        CHECK(actual[i].allclose(expected[i], /*rtol=*/1e-4, /*atol=*/1e-4));
      }
    }
  }

  int64_t output;
  Tensors weights;
  at::Tensor sequence = at::randn({6, 2, features});
  at::Tensor state = at::randn({2 * layers, 2, output});
  at::Tensor cell = at::randn({2 * layers, 2, hidden});
};

TEST_CASE("recurrent layers with dropout run one at a time, each flattened once, with LibTorch's values") {
  using Calls = std::vector<std::vector<int64_t>>;
  at::manual_seed(0);
  SUBCASE("an LSTM with projections") {
    const Recurrent net(4, 3);
    net.compare([&] {
      return at::lstm(net.sequence, {net.state, net.cell}, net.weights, true, layers, 0.5, true, true, false);
    });
    CHECK(flattened == Calls{{10, 5, 5, 2, 4, 3, 1}, {10, 5, 6, 2, 4, 3, 1}, {10, 5, 6, 2, 4, 3, 1}});
  }
  SUBCASE("a GRU on packed sequences") {
    const Recurrent net(3, 0);
    const at::Tensor sizes = at::tensor({2, 2, 2, 2, 2, 1, 1}, at::kLong);
    net.compare([&] {
      return at::gru(net.sequence.flatten(0, 1), sizes, net.state, net.weights, true, layers, 0.5, true,
                     true);
    });
    CHECK(flattened == Calls{{8, 4, 5, 3, 4, 0, 1}, {8, 4, 8, 3, 4, 0, 1}, {8, 4, 8, 3, 4, 0, 1}});
  }
  SUBCASE("in validation, with the batch first") {
    const Recurrent net(1, 0);
    net.compare([&] {
      return at::rnn_relu(net.sequence.transpose(0, 1), net.state, net.weights, true, layers, 0.5, false,
                          true, true);
    });
    CHECK(flattened == Calls{{8, 4, 5, 0, 4, 0, 1}, {8, 4, 8, 0, 4, 0, 1}, {8, 4, 8, 0, 4, 0, 1}});
  }
  SUBCASE("without dropout, all layers stay in one call") {
    const Recurrent net(1, 0);
    net.compare([&] {
      return at::rnn_tanh(net.sequence, net.state, net.weights, true, layers, 0, true, true, false);
    });
    CHECK(flattened == Calls{{24, 4, 5, 1, 4, 0, 3}});
  }
}

}  // namespace
}  // namespace shardtrain
