#pragma once

#include <ATen/ATen.h>

#include <string>

#include "lib/base/error.hpp"

namespace shardtrain {

/// Converts a LibTorch exception, whose type the worker's code outside this library does not know.
inline ModelError model_error(const c10::Error& error) {
  return ModelError("LibTorch: {}", error.what_without_backtrace());
}

/// Makes malloc keep freed memory. Otherwise each step maps its activations anew, and pays a page fault for
/// every 4 KiB of them.
void keep_freed_memory();

/// Returns the number of GPUs that choose_device() chose from.
int visible_gpus();
/// Returns the device for `launch.device`. Workers on one host have different slots, and so different GPUs.
at::Device choose_device(const std::string& setting, int slot);

/// Seeds the device's generator and the CPU's, which a model on a GPU may draw from too.
void seed_generators(at::Device device, std::uint64_t seed);

/// Returns an uninitialised float tensor, which is channels-last if it has the axes of images or volumes.
at::Tensor empty_in_fast_layout(at::IntArrayRef sizes, at::Device device);
/// Returns the tensor in the layout of empty_in_fast_layout(), copying it only if necessary.
at::Tensor in_fast_layout(const at::Tensor& tensor);

}  // namespace shardtrain
