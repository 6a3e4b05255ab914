#include "worker/runtime.hpp"

#include <malloc.h>
#include <torch/cuda.h>

#include "common/error.hpp"
#include "common/host.hpp"

namespace shardtrain {

void keep_freed_memory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
}

int visible_gpus() { return static_cast<int>(torch::cuda::device_count()); }

at::Device choose_device(const std::string& setting, int slot) {
  const int gpus = setting == "cpu" ? 0 : visible_gpus();
  if (gpus > 0) return {at::kCUDA, static_cast<at::DeviceIndex>(slot % gpus)};
  if (setting != "cuda") return at::kCPU;
  throw InputError("launch.device is cuda, but LibTorch finds no GPU on {}; is it a CUDA build?",
                   host_name());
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
