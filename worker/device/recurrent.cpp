#include "worker/device/recurrent.hpp"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <array>
#include <set>

#include "worker/device/tensor_io.hpp"

namespace shardtrain {
namespace {

// The operators are in the order of cuDNN's modes.
constexpr std::array<std::string_view, 4> recurrent_operators{"aten::rnn_relu", "aten::rnn_tanh",
                                                              "aten::lstm", "aten::gru"};

/// Returns whether the weights may be moved. None moves twice, as layers that share one would keep moving it.
bool claim_for_flattening(const Tensors& weights) {
  using Weak = c10::weak_intrusive_ptr<at::TensorImpl, at::UndefinedTensorImpl>;
  static std::set<Weak> seen;
  std::erase_if(seen, [](const Weak& weight) { return weight.expired(); });
  return std::ranges::all_of(weights, [](const at::Tensor& weight) {
    return weight.is_leaf() && seen.emplace(weight.getIntrusivePtr()).second &&
           at::cudnn_is_acceptable(weight);
  });
}

/// `states` holds the hidden state and, for an LSTM, the cell state.
void flatten_weights(std::string_view name, const Tensors& weights, const Tensors& states, int64_t layers,
                     bool is_bidirectional) {
  if (!claim_for_flattening(weights)) return;
  const int64_t mode = std::ranges::find(recurrent_operators, name) - recurrent_operators.begin();
  const int64_t hidden_size = states.back().size(-1);
  const int64_t output_size = states.front().size(-1);
  const at::NoGradGuard no_gradients;
  at::_cudnn_rnn_flatten_weight(weights, std::ssize(weights) / states.front().size(0),
                                weights.front().size(1), mode, hidden_size,
                                /*proj_size=*/output_size == hidden_size ? 0 : output_size, layers,
                                /*batch_first=*/false, is_bidirectional);
}

void run_recurrent(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = operation.schema();
  torch::jit::Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  const auto argument = [&](std::string_view name) -> c10::IValue& {
    return arguments[schema.argumentIndexWithName(name).value()];
  };
  const double dropout = std::exchange(argument("dropout"), 0.0).toDouble();
  // Validation makes the same calls as training, because each weight buffer is laid out for one call.
  const int64_t calls = dropout > 0 ? argument("num_layers").toInt() : 1;
  const int64_t layers = argument("num_layers").toInt() / calls;
  argument("num_layers") = layers;
  const bool has_cell = argument("hx").isTensorList();
  const Tensors first_states =
      has_cell ? argument("hx").toTensorVector() : Tensors{argument("hx").toTensor()};
  const Tensors all_weights = argument("params").toTensorVector();
  const int64_t share = std::ssize(all_weights) / calls;

  c10::IValue& sequence = arguments.front();
  std::vector<Tensors> last_states(first_states.size());
  for (int64_t call = 0; call < calls; ++call) {
    const Tensors weights(all_weights.begin() + call * share, all_weights.begin() + (call + 1) * share);
    Tensors states;
    for (const at::Tensor& state : first_states) states.push_back(state.chunk(calls).at(call));
    flatten_weights(schema.name(), weights, states, layers, argument("bidirectional").toBool());
    argument("params") = weights;
    argument("hx") = has_cell ? c10::IValue(states) : c10::IValue(states.front());
    if (call > 0) sequence = at::dropout(sequence.toTensor(), dropout, argument("train").toBool());

    torch::jit::Stack results = arguments;
    operation.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, results);
    sequence = results.front();
    for (std::size_t i = 0; i < states.size(); ++i) last_states[i].push_back(results[i + 1].toTensor());
  }
  stack->push_back(sequence);
  for (const Tensors& parts : last_states) stack->emplace_back(calls == 1 ? parts.front() : at::cat(parts));
}

}  // namespace

torch::Library override_recurrent_layers(c10::DeviceType device) {
  const c10::DispatchKey backend = c10::computeDispatchKey(std::nullopt, std::nullopt, c10::Device(device));
  torch::Library library(torch::Library::IMPL, "aten",
                         c10::getAutogradKeyFromBackend(c10::toBackendComponent(backend)), __FILE__,
                         __LINE__);
  for (const std::string_view name : recurrent_operators) {
    for (const char* overload : {".input", ".data"}) {
      library.impl((std::string(name) + overload).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&run_recurrent>());
    }
  }
  return library;
}

}  // namespace shardtrain
