#pragma once

#include <functional>
#include <vector>

#include "worker/kernels/stage.hpp"

namespace shardtrain {

/// The work of one or more layers.
using Operation = std::function<at::Tensor(const at::Tensor& batch, bool training)>;

/// The quickest way to what the stages give one after another, within rounding.
std::vector<Operation> plan_operations(std::vector<Stage> stages, at::Device device);

}  // namespace shardtrain
