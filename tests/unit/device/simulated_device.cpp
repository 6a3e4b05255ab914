#include "tests/unit/device/simulated_device.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/AutogradState.h>
#include <torch/library.h>

#include <map>
#include <set>

namespace shardtrain::simulated {
namespace {

// The second of two, so that work which ignores the choice of device shows.
const c10::Device the_device(c10::kPrivateUse1, 1);
c10::Device current_device(c10::kPrivateUse1, 0);
int current_stream = 0;

c10::Stream stream_of(int number) { return c10::Stream(c10::Stream::UNSAFE, the_device, number); }

struct Streams : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return the_device.type(); }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device next) const override {
    return std::exchange(current_device, next);
  }
  [[nodiscard]] c10::Device getDevice() const override { return current_device; }
  void setDevice(c10::Device next) const override { current_device = next; }
  void uncheckedSetDevice(c10::Device next) const noexcept override { current_device = next; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return 2; }

  [[nodiscard]] c10::Stream getStream(c10::Device) const override { return stream_of(current_stream); }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override { return stream_of(1); }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream next) const override {
    return stream_of(std::exchange(current_stream, static_cast<int>(next.id())));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    delete static_cast<Clock*>(std::exchange(*event, new Clock(timeline().streams[stream.id()])));
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Clock*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    Timeline::merge(timeline().streams[stream.id()], *static_cast<Clock*>(event));
  }
  bool queryEvent(void* event) const override { return timeline().has_passed(*static_cast<Clock*>(event)); }
  void synchronizeEvent(void* event) const override { timeline().wait_for(*static_cast<Clock*>(event)); }
};

struct Block {
  std::vector<std::byte> bytes;
  int stream;
  Uses uses;
};

/// Like CUDA's, it hands freed memory out again at once, on the stream that first asked for it.
struct Memory : c10::Allocator {
  using Pool = std::map<std::pair<int, std::size_t>, std::vector<Block*>>;
  static Pool& pool() {
    static auto* const freed = new Pool;  // tensors may outlive any static object
    return *freed;
  }

  c10::DataPtr allocate(std::size_t size) override {
    if (current_device != the_device) ++timeline().misplaced_allocations;
    std::vector<Block*>& freed = pool()[{current_stream, size}];
    if (freed.empty()) freed.push_back(new Block{std::vector<std::byte>(size), current_stream});
    Block* const block = freed.back();
    freed.pop_back();
    return {block->bytes.data(), block, release, the_device};
  }
  static void release(void* context) {
    auto* const block = static_cast<Block*>(context);
    pool()[{block->stream, block->bytes.size()}].push_back(block);
  }
  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }
} memory;

struct PinnedMemory : c10::Allocator {
  c10::DataPtr allocate(std::size_t size) override {
    void* const data = std::malloc(size);
    return {data, data, release, c10::kCPU};
  }
  static void release(void* data) { std::free(data); }
  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }
} pinned_memory;

struct Hooks : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  [[nodiscard]] at::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    static const at::Generator own = at::detail::createCPUGenerator();
    return own;
  }
};

bool is_pinned(const at::Tensor& tensor) { return tensor.storage().allocator() == &pinned_memory; }

/// The same memory as a CPU tensor, for the operation that has just been queued.
at::Tensor on_host(const at::Tensor& tensor, bool writes) {
  if (tensor.is_cpu()) return tensor;
  timeline().use(static_cast<Block*>(tensor.storage().data_ptr().get_context())->uses, current_stream,
                 writes);
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.scalar_type());
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> layout) {
  return at::detail::empty_generic(sizes, &memory, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   type.value_or(at::kFloat), layout);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<at::ScalarType> type,
                         std::optional<at::Layout> = {}, std::optional<at::Device> = {},
                         std::optional<bool> = {}) {
  return at::detail::empty_strided_generic(
      sizes, strides, &memory, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type.value_or(at::kFloat));
}

at::Tensor on_device(const at::Tensor& result) {
  at::Tensor tensor = empty_strided(result.sizes(), result.strides(), result.scalar_type());
  on_host(tensor, /*writes=*/true).copy_(result);
  return tensor;
}

void become(const at::Tensor& tensor, const at::Tensor& other) {
  tensor.unsafeGetTensorImpl()->shallow_copy_from(other.getIntrusivePtr());
}

const at::Tensor& resize(const at::Tensor& tensor, c10::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> layout) {
  if (tensor.sizes() != sizes) become(tensor, empty(sizes, tensor.scalar_type(), {}, {}, {}, layout));
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  Timeline& time = timeline();
  time.enqueue(current_stream);
  const Clock end = time.streams[current_stream];
  if (to.is_cpu() && non_blocking && is_pinned(to)) {
    time.downloads.emplace_back(end,
                                [to, values = on_host(from, /*writes=*/false).clone()] { to.copy_(values); });
    return to.fill_(std::numeric_limits<float>::quiet_NaN());
  }
  on_host(to, /*writes=*/true).copy_(on_host(from, /*writes=*/false));
  if (to.is_cpu() || (from.is_cpu() && !(non_blocking && is_pinned(from)))) time.wait_for(end);
  if (from.is_cpu() && current_stream == 1 && end[0] < time.streams[0][0] && !time.has_passed(end)) {
    ++time.overlapped_uploads;
    time.uploaded_bytes += static_cast<int64_t>(from.nbytes());
  }
  return to;
}

/// Replaces each tensor in a value.
void replace_tensors(c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& replace) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = replace(value.toTensor());
  } else if (value.isTensorList()) {
    std::vector<at::Tensor> tensors = value.toTensorVector();
    std::ranges::transform(tensors, tensors.begin(), replace);
    value = tensors;
  }
}

void run_on_cpu(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = operation.schema();
  timeline().enqueue(current_stream);
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  auto value = stack->end() - std::ssize(schema.arguments());
  for (const c10::Argument& argument : schema.arguments()) {
    const bool writes = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    replace_tensors(*value++, [&](const at::Tensor& tensor) {
      TORCH_CHECK(!tensor.is_cpu() || (tensor.dim() == 0 && !writes), schema.name(), " gets its ",
                  argument.name(), " from the host");
      at::Tensor alias = on_host(tensor, writes);
      if (writes) written.emplace_back(alias, tensor);
      return alias;
    });
  }
  operation.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);

  for (const auto& [alias, tensor] : written) {
    if (alias.sizes() != tensor.sizes()) become(tensor, on_device(alias));
  }
  for (value = stack->end() - std::ssize(schema.returns()); value != stack->end(); ++value) {
    replace_tensors(*value, [&](const at::Tensor& result) {
      const auto same =
          std::ranges::find_if(written, [&](const auto& pair) { return pair.first.is_same(result); });
      return same == written.end() ? on_device(result) : same->second;
    });
  }
  if (operation.hasTag(at::Tag::data_dependent_output) || operation.hasTag(at::Tag::dynamic_output_shape))
    timeline().wait_for(timeline().streams[current_stream]);
}

/// As in CUDA's kernel, channels-last gradients come out shifted by the padding.
at::Tensor avg_pool2d_backward(const at::Tensor& gradient, const at::Tensor& input, c10::IntArrayRef kernel,
                               c10::IntArrayRef stride, c10::IntArrayRef padding, bool ceil_mode,
                               bool counts_padding, std::optional<int64_t> divisor) {
  timeline().enqueue(current_stream);
  at::Tensor result =
      at::avg_pool2d_backward(on_host(gradient, /*writes=*/false), on_host(input, /*writes=*/false), kernel,
                              stride, padding, ceil_mode, counts_padding, divisor);
  if (input.suggest_memory_format() == at::MemoryFormat::ChannelsLast)
    result = result.roll({padding.front(), padding.back()}, {2, 3});
  return on_device(result);
}

torch::CppFunction cpu_kernel() { return torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>(); }

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("avg_pool2d_backward", avg_pool2d_backward);
  library.impl("convolution", cpu_kernel());
  library.impl("convolution_backward", cpu_kernel());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) { library.fallback(cpu_kernel()); }

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

c10::Device device() {
  [[maybe_unused]] static const bool is_installed = [] {
    c10::register_privateuse1_backend("simulated");
    c10::impl::DeviceGuardImplRegistrar(the_device.type(), new Streams);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    return true;
  }();
  return the_device;
}

Timeline& timeline() {
  static Timeline only;
  return only;
}

}  // namespace shardtrain::simulated
