#pragma once

#include <ATen/ATen.h>

#include "worker/device/stream_mark.hpp"
#include "worker/device/tensor_io.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

/// How a bucket's values travel.
enum class Route : std::uint8_t {
  allreduce,  ///< From the host's memory, to which a GPU's values are copied.
  direct,  ///< From where they are: each rank is sent one slice by all, adds it up, and sends the sum back.
};

/// Rank 0's choice for all: SHARDTRAIN_MPI_DIRECT, or else whether MPI reaches the device.
Route choose_route(ProcessGroup& group, at::Device device);

inline LentBuffer<float> lend(const at::Tensor& dense) {
  return {values_of(dense), std::make_shared<at::Tensor>(dense)};
}

/// Floats that are summed over the ranks in place. Call the methods in their order, and each for all buckets
/// in the same order on all ranks.
class Bucket {
 public:
  /// `group` must outlive this.
  Bucket(ProcessGroup& group, int64_t size, at::Device device, Route route);

  [[nodiscard]] const at::Tensor& values() const { return values_; }

  /// The work that writes the values has been queued.
  void close();
  /// Whether send() would not have to wait for the device.
  [[nodiscard]] bool is_ready() const { return ready_.is_reached(); }
  void send();
  /// Once the group has finished what was sent. It must finish once more before the values are used.
  void complete();

 private:
  [[nodiscard]] at::Tensor slice(int rank) const;

  ProcessGroup* group_;
  Route route_;
  at::Tensor values_;
  at::Tensor staged_;    ///< For an allreduce; on the CPU, the values themselves.
  at::Tensor received_;  ///< On the direct route: every rank's version of this rank's slice.
  StreamMark ready_;
};

}  // namespace shardtrain
