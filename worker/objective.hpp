#pragma once

#include <ATen/ATen.h>

#include "common/config/config.hpp"

namespace shardtrain {

/// The mean loss of a batch. `target` holds class numbers, or has the output's shape.
at::Tensor batch_loss(Loss loss, const at::Tensor& output, const at::Tensor& target);
/// The accuracy of a batch for a classification loss, and its mean absolute error for the others.
at::Tensor batch_metric(Loss loss, const at::Tensor& output, const at::Tensor& target);

}  // namespace shardtrain
