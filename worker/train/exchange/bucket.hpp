#pragma once

#include <ATen/ATen.h>

#include "worker/device/stream_mark.hpp"
#include "worker/device/tensor_io.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

/// The ways in which a bucket's values travel between ranks.
enum class Route : std::uint8_t {
  allreduce,  ///< MPI sums the values in host memory, to which a GPU's values are copied.
  direct,  ///< The values stay on their device. Each rank sums one slice from all ranks, and sends it back.
};

/// Returns rank 0's choice, which follows SHARDTRAIN_MPI_DIRECT or else whether MPI can reach the device.
Route choose_route(ProcessGroup& group, at::Device device);

inline LentBuffer<float> lend(const at::Tensor& dense) {
  return {values_of(dense), std::make_shared<at::Tensor>(dense)};
}

/// Holds floats that are summed over the ranks in place. Call the methods in the order of their declaration,
/// and visit the buckets in the same order on all ranks.
class Bucket {
 public:
  /// `group` must outlive the bucket.
  Bucket(ProcessGroup& group, int64_t size, at::Device device, Route route);

  [[nodiscard]] const at::Tensor& values() const { return values_; }

  /// Call this once the work that writes the values has been queued on the device.
  void close();
  /// Returns whether send() can proceed without waiting for the device.
  [[nodiscard]] bool is_ready() const { return ready_.is_reached(); }
  void send();
  /// Call this after the group's finish(). The group must finish() once more before the values are used.
  void complete();

 private:
  [[nodiscard]] at::Tensor slice(int rank) const;

  ProcessGroup* group_;
  Route route_;
  at::Tensor values_;
  at::Tensor staged_;    ///< An allreduce sums this host copy. On the CPU, it is values_ itself.
  at::Tensor received_;  ///< The direct route receives every rank's version of this rank's slice here.
  StreamMark ready_;
};

}  // namespace shardtrain
