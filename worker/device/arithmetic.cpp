#include "worker/device/arithmetic.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>

namespace shardtrain {
namespace {

/// The setting belongs to a thread.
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

Autocast::Autocast(Precision precision, c10::Device device)
    : device_type_(device.type()), is_active_(precision != Precision::fp32) {
  if (!is_active_) return;
  at::autocast::set_autocast_dtype(device_type_, precision == Precision::bf16 ? at::kBFloat16 : at::kHalf);
  at::autocast::set_autocast_enabled(device_type_, true);
}

Autocast::~Autocast() {
  if (!is_active_) return;
  at::autocast::set_autocast_enabled(device_type_, false);
  at::autocast::clear_cache();  // of narrowed weights, which the step is about to change
}

FlushedDenormals::FlushedDenormals() { flush_denormals(true); }

FlushedDenormals::~FlushedDenormals() { flush_denormals(false); }

}  // namespace shardtrain
