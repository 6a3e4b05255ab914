#pragma once

#include <ATen/ATen.h>

#include <string>

#include "lib/base/error.hpp"

namespace shardtrain {

/// The worker outside this library does not know LibTorch's exceptions.
inline ModelError model_error(const c10::Error& error) {
  return ModelError("LibTorch: {}", error.what_without_backtrace());
}

/// Makes malloc keep freed memory. Otherwise each step maps its activations anew, and pays a page fault for
/// every 4 KiB of them.
void keep_freed_memory();

/// Those that choose_device() chose from.
int visible_gpus();
/// The device for `launch.device`. Workers on one host have different slots, and so take different GPUs.
at::Device choose_device(const std::string& setting, int slot);

/// Seeds the device's generator and the CPU's, which a model on a GPU may draw from too.
void seed_generators(at::Device device, std::uint64_t seed);

/// An uninitialised float tensor, channels-last if it has the axes of images or volumes.
at::Tensor empty_in_fast_layout(at::IntArrayRef sizes, at::Device device);
/// A copy in that layout, unless it has it.
at::Tensor in_fast_layout(const at::Tensor& tensor);

}  // namespace shardtrain
