#include "worker/device/uploader.hpp"

#include <c10/core/StreamGuard.h>

namespace shardtrain {

Uploader::Uploader(at::Device device) : slots_{Slot(device), Slot(device)} {
  if (!device.is_cpu()) stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

Tensors Uploader::upload(const Tensors& on_host) {
  if (!stream_) return on_host;
  slots_[last_].used.set();
  last_ = 1 - last_;
  Slot& slot = slots_[last_];
  // The wait keeps the host within a few steps of the device, which bounds the pinned memory in use.
  slot.copied.wait();
  {
    const c10::StreamGuard on_own_stream(*stream_);
    // The allocator may hand this stream the old batch's memory straight away.
    slot.used.hold_back_stream();
    slot.tensors.clear();
    for (const at::Tensor& tensor : on_host) {
      const at::Tensor pinned = at::empty_like(tensor, at::TensorOptions().pinned_memory(true)).copy_(tensor);
      slot.tensors.push_back(pinned.to(stream_->device(), tensor.scalar_type(), /*non_blocking=*/true));
    }
    slot.copied.set();
  }
  slot.copied.hold_back_stream();
  return slot.tensors;
}

}  // namespace shardtrain
