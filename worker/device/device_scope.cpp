#include "worker/device/device_scope.hpp"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "worker/device/recurrent.hpp"

namespace shardtrain {
namespace {

/// CUDA's channels-last kernel ignores the padding, and so gives wrong gradients (pytorch/pytorch#188344).
/// The input's layout selects the kernel and its values are not read, so a contiguous tensor replaces it.
void avg_pool2d_backward(const c10::OperatorHandle& operation, c10::DispatchKeySet keys,
                         torch::jit::Stack* stack) {
  const auto arguments = stack->end() - std::ssize(operation.schema().arguments());
  const at::Tensor input = arguments[1].toTensor();
  const std::vector<int64_t> padding = arguments[4].toIntVector();
  if (!input.is_cpu() && std::ranges::max(padding) > 0)
    arguments[1] = at::empty(input.sizes(), input.options());
  operation.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect), stack);
}

torch::Library override_pooling() {
  // This key lies between autograd and the device's own kernel, so both stay in use.
  torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  library.impl("avg_pool2d_backward", torch::CppFunction::makeFromBoxedFunction<&avg_pool2d_backward>());
  return library;
}

}  // namespace

DeviceScope::DeviceScope(c10::Device device) : guard_(device) {
  if (device.is_cpu()) return;
  overrides_.push_back(override_pooling());
  overrides_.push_back(override_recurrent_layers(device.type()));
}

}  // namespace shardtrain
