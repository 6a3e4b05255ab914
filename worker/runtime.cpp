#include "worker/runtime.hpp"

#include <c10/core/CPUAllocator.h>
#include <malloc.h>
#include <torch/cuda.h>

#include <cstdlib>
#include <memory>

#include "common/error.hpp"
#include "common/host.hpp"

namespace shardtrain {

namespace {

/// Aligns by asking malloc for a little more. posix_memalign cannot fit a block into the hole that one of the
/// same size has left, so a heap that is never trimmed would grow to several times what is in use.
class ReusingAllocator : public at::Allocator {
 public:
  at::DataPtr allocate(std::size_t bytes) override {
    constexpr std::size_t alignment = 64;
    if (bytes == 0) return {nullptr, at::kCPU};
    std::size_t room = bytes + alignment;
    void* block = std::malloc(room);
    TORCH_CHECK(block != nullptr, "out of memory for a tensor of ", bytes, " bytes");
    // The block's own address is kept just before the data, so that a plain pointer is enough to free it.
    void* data = static_cast<std::byte*>(block) + sizeof(void*);
    room -= sizeof(void*);
    std::align(alignment, bytes, data, room);
    static_cast<void**>(data)[-1] = block;
    return {data, data, release, at::kCPU};
  }
  [[nodiscard]] at::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* target, const void* source, std::size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static void release(void* data) {
    if (data != nullptr) std::free(static_cast<void**>(data)[-1]);
  }
};

}  // namespace

void keep_freed_memory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
  static ReusingAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
}

int visible_gpus() { return static_cast<int>(torch::cuda::device_count()); }

at::Device choose_device(const std::string& setting, int slot) {
  const int gpus = setting == "cpu" ? 0 : visible_gpus();
  if (gpus > 0) return {at::kCUDA, static_cast<at::DeviceIndex>(slot % gpus)};
  if (setting != "cuda") return at::kCPU;
  throw InputError("this run needs CUDA, but LibTorch finds no GPU on {}; is it a CUDA build?", host_name());
}

void seed_generator(at::Device device, std::uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

at::Tensor empty_in_fast_layout(at::IntArrayRef sizes, at::Device device) {
  at::MemoryFormat layout = at::MemoryFormat::Contiguous;
  if (sizes.size() == 4) layout = at::MemoryFormat::ChannelsLast;
  if (sizes.size() == 5) layout = at::MemoryFormat::ChannelsLast3d;
  return at::empty(sizes, at::TensorOptions(at::kFloat).device(device), layout);
}

}  // namespace shardtrain
