#pragma once

#include <array>

#include "worker/device/stream_mark.hpp"
#include "worker/device/tensor_io.hpp"

namespace shardtrain {

/// Brings batches to a device through pinned memory, on a stream of its own. No step waits for the device, so
/// the host runs ahead of it, and one batch is copied while the one before is trained.
class Uploader {
 public:
  explicit Uploader(at::Device device);

  /// The result is for work that is queued on the current stream before the next call. On the CPU it is
  /// `on_host` itself; otherwise that is free to change at once.
  Tensors upload(const Tensors& on_host);

 private:
  struct Slot {
    explicit Slot(at::Device device) : copied(device), used(device) {}

    Tensors tensors;
    StreamMark copied;
    StreamMark used;
  };

  std::optional<c10::Stream> stream_;
  std::array<Slot, 2> slots_;
  std::size_t last_ = 0;
};

}  // namespace shardtrain
