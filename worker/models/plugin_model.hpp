#pragma once

#include "worker/models/model.hpp"

namespace shardtrain {

/// Loads a module from a shared library.
std::unique_ptr<Model> open_plugin_model(const Setup& setup, at::Device device);

}  // namespace shardtrain
