#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <vector>

namespace shardtrain {

/// While it lives, a device is this thread's current one, so that nothing lands on GPU 0 by default. On a GPU
/// it also puts LibTorch's faulty operators right, for every kind of model.
class DeviceScope {
 public:
  explicit DeviceScope(c10::Device device);

 private:
  c10::DeviceGuard guard_;
  std::vector<torch::Library> overrides_;
};

}  // namespace shardtrain
