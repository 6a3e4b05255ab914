#include "worker/device/runtime.hpp"

#include <c10/core/CPUAllocator.h>
#include <malloc.h>
#include <sys/mman.h>
#include <torch/cuda.h>

#include <cstdlib>
#include <memory>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "worker/serve/gpu_list.hpp"

namespace shardtrain {

namespace {

constexpr std::size_t huge_page = 2 << 20;

void ask_for_huge_pages(void* data, std::size_t bytes) {
  if (std::align(huge_page, huge_page, data, bytes) != nullptr)
    ::madvise(data, bytes / huge_page * huge_page, MADV_HUGEPAGE);
}

/// Aligns by asking malloc for a little more. posix_memalign cannot reuse the hole that a block of the same
/// size has left, so a heap that is never trimmed would grow to several times the memory in use.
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
    if (bytes >= huge_page) ask_for_huge_pages(data, bytes);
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

int mig_instances = 0;  ///< The count is from before all instances but one were hidden.

at::MemoryFormat fast_layout(std::size_t axes) {
  if (axes == 4) return at::MemoryFormat::ChannelsLast;
  return axes == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::Contiguous;
}

}  // namespace

void keep_freed_memory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
  static ReusingAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
}

int visible_gpus() { return std::max<int>(torch::cuda::device_count(), mig_instances); }

at::Device choose_device(const std::string& setting, int slot) {
  if (setting == "cpu") return at::kCPU;
  mig_instances = std::max(mig_instances, keep_own_mig_instance(slot));
  if (const auto gpus = torch::cuda::device_count(); gpus > 0)
    return {at::kCUDA, static_cast<at::DeviceIndex>(slot % gpus)};
  if (setting != "cuda") return at::kCPU;
  throw InputError("this run needs CUDA, but LibTorch finds no GPU on {}; is it a CUDA build?", host_name());
}

void seed_generators(at::Device device, std::uint64_t seed) {
  if (!device.is_cpu()) seed_generators(at::kCPU, seed);
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(seed);
}

at::Tensor empty_in_fast_layout(at::IntArrayRef sizes, at::Device device) {
  return at::empty(sizes, at::TensorOptions(at::kFloat).device(device), fast_layout(sizes.size()));
}

at::Tensor in_fast_layout(const at::Tensor& tensor) { return tensor.contiguous(fast_layout(tensor.dim())); }

}  // namespace shardtrain
