#include "worker/device/arithmetic.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>

namespace shardtrain {
namespace {

/// The setting is per thread, so each of LibTorch's threads must set it.
void flush_denormals(bool does_flush) {
  at::parallel_for(0, at::get_num_threads(), 1,
                   [=](int64_t, int64_t) { at::Context::setFlushDenormal(does_flush); });
}

}  // namespace

void configure_gpu_libraries(const TrainConfig& config) {
  at::Context& context = at::globalContext();
  context.setAllowTF32CuDNN(config.tf32.value_or(true));
  context.setAllowTF32CuBLAS(config.tf32.value_or(false));
  context.setBenchmarkCuDNN(config.cudnn_autotune);
}

Autocast::Autocast(c10::DeviceType device, c10::ScalarType type, bool is_enabled)
    : device_type_(device),
      outer_type_(at::autocast::get_autocast_dtype(device)),
      was_enabled_(at::autocast::is_autocast_enabled(device)) {
  at::autocast::set_autocast_dtype(device, type);
  at::autocast::set_autocast_enabled(device, is_enabled);
  at::autocast::increment_nesting();
}

// Under fp32 the type keeps its default, for a model's own autocast block that names no type.
Autocast::Autocast(Precision precision, c10::Device device)
    : Autocast(device.type(),
               precision == Precision::fp32   ? at::autocast::get_autocast_dtype(device.type())
               : precision == Precision::bf16 ? at::kBFloat16
                                              : at::kHalf,
               precision != Precision::fp32) {}

Autocast::~Autocast() {
  // The cache holds low-precision copies of the weights, which the step is about to change.
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  at::autocast::set_autocast_enabled(device_type_, was_enabled_);
  at::autocast::set_autocast_dtype(device_type_, outer_type_);
}

FlushedDenormals::FlushedDenormals() { flush_denormals(true); }

FlushedDenormals::~FlushedDenormals() { flush_denormals(false); }

}  // namespace shardtrain
