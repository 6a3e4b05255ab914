#pragma once

#include <array>

#include "worker/device/stream_mark.hpp"
#include "worker/device/tensor_io.hpp"

namespace shardtrain {

/// Copies batches to a device through pinned memory, on a separate stream. No step waits for the device, so
/// the host runs ahead, and one batch is copied while the previous batch is trained.
class Uploader {
 public:
  explicit Uploader(at::Device device);

  /// Returns tensors that are valid for work queued on the current stream before the next call. On the CPU
  /// they are `on_host` itself. On other devices the caller may change `on_host` at once.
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
