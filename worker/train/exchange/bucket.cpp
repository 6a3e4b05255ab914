#include "worker/train/exchange/bucket.hpp"

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/range.hpp"
#include "lib/base/text.hpp"
#include "worker/device/tensor_io.hpp"

namespace shardtrain {

Route choose_route(ProcessGroup& group, at::Device device) {
  const std::string wish = environment_variable("SHARDTRAIN_MPI_DIRECT");
  if (!wish.empty() && wish != "0" && wish != "1")
    throw InputError("SHARDTRAIN_MPI_DIRECT: expected 0 or 1, found {}", quote(wish));
  if (wish == "1" && device.is_cuda() && !group.reaches_gpus())
    log_warning(
        "SHARDTRAIN_MPI_DIRECT is 1, but MPI reports no CUDA support; Open MPI may need "
        "OMPI_MCA_opal_cuda_support=1");
  const bool is_direct = wish.empty() ? device.is_cuda() && group.reaches_gpus() : wish == "1";
  return group.agree(is_direct) ? Route::direct : Route::allreduce;
}

Bucket::Bucket(ProcessGroup& group, int64_t size, at::Device device, Route route)
    : group_(&group),
      route_(route),
      values_(at::empty({size}, at::TensorOptions(at::kFloat).device(device))),
      ready_(device) {
  if (route == Route::direct) {
    received_ = at::empty({group.size(), slice(group.rank()).numel()}, values_.options());
  } else {
    staged_ =
        device.is_cpu() ? values_ : at::empty({size}, at::TensorOptions(at::kFloat).pinned_memory(true));
  }
}

at::Tensor Bucket::slice(int rank) const {
  const Range part = even_part(values_.numel(), group_->size(), rank);
  return values_.slice(0, part.first, part.last);
}

void Bucket::close() {
  if (route_ == Route::direct) {
    received_[group_->rank()].copy_(slice(group_->rank()));
  } else {
    staged_.copy_(values_, /*non_blocking=*/true);
  }
  ready_.set();
}

void Bucket::send() {
  ready_.wait();  // MPI knows nothing of CUDA streams.
  if (route_ == Route::allreduce) return group_->begin_sum(lend(staged_));
  for (int rank = 0; rank < group_->size(); ++rank) {
    if (rank == group_->rank()) continue;
    group_->begin_receive(lend(received_[rank]), rank);
    group_->begin_send(lend(slice(rank)), rank);
  }
}

void Bucket::complete() {
  if (route_ == Route::allreduce) return (void)values_.copy_(staged_, /*non_blocking=*/true);
  at::Tensor own = slice(group_->rank());
  at::sum_out(own, received_, 0);
  ready_.set();
  ready_.wait();
  for (int rank = 0; rank < group_->size(); ++rank) {
    if (rank == group_->rank()) continue;
    group_->begin_receive(lend(slice(rank)), rank);
    group_->begin_send(lend(own), rank);
  }
}

}  // namespace shardtrain
