#pragma once

#include <c10/core/Event.h>

#include <optional>

namespace shardtrain {

/// A point in the work that has been queued on a device. A mark that was never set counts as reached, and so
/// does any mark on the CPU, which queues nothing.
class StreamMark {
 public:
  explicit StreamMark(c10::Device device) : device_(device) {
    if (!device.is_cpu()) event_.emplace(device.type());
  }

  /// Moves the mark to the end of the current stream.
  void set() {
    if (event_) event_->record(current_stream());
  }
  [[nodiscard]] bool is_reached() const { return !event_ || event_->query(); }
  /// Blocks this thread until the mark is reached.
  void wait() const {
    if (event_) event_->synchronize();
  }
  /// Makes later work on the current stream wait for the mark, and returns at once.
  void hold_back_stream() const {
    if (event_) event_->block(current_stream());
  }

 private:
  [[nodiscard]] c10::Stream current_stream() const {
    return c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
  }

  c10::Device device_;
  std::optional<c10::Event> event_;
};

}  // namespace shardtrain
