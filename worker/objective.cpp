#include "worker/objective.hpp"

#include "common/error.hpp"

namespace shardtrain {

at::Tensor batch_loss(Loss loss, const at::Tensor& output, const at::Tensor& target) {
  switch (loss) {
    case Loss::cross_entropy: return at::cross_entropy_loss(output, target);
    case Loss::mse: return at::mse_loss(output, target);
    case Loss::mae: return at::l1_loss(output, target);
    case Loss::huber: return at::huber_loss(output, target);
    case Loss::bce_with_logits: return at::binary_cross_entropy_with_logits(output, target);
  }
  throw Error("unknown loss");
}

at::Tensor batch_metric(Loss loss, const at::Tensor& output, const at::Tensor& target) {
  if (loss == Loss::cross_entropy) {
    return output.argmax(1).eq(target.is_floating_point() ? target.argmax(1) : target).mean(at::kDouble);
  }
  if (loss == Loss::bce_with_logits) return output.gt(0).eq(target.ge(0.5)).mean(at::kDouble);
  return (output - target).abs().mean(at::kDouble);
}

}  // namespace shardtrain
