#pragma once

#include <functional>
#include <vector>

#include "worker/kernels/stage.hpp"

namespace shardtrain {

/// The work of one or more layers.
using Operation = std::function<at::Tensor(const at::Tensor& batch, bool training)>;

/// Returns the fastest operations that equal running the stages in order, up to rounding.
std::vector<Operation> plan_operations(std::vector<Stage> stages, at::Device device);

}  // namespace shardtrain
