#pragma once

#include "worker/models/model.hpp"

namespace shardtrain {

/// Loads a module that was saved from torch.jit.script or torch.jit.trace.
std::unique_ptr<Model> open_script_model(const Setup& setup, at::Device device);

}  // namespace shardtrain
