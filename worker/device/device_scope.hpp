#pragma once

#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <vector>

namespace shardtrain {

/// While this object exists, `device` is the thread's current device, so that nothing goes to GPU 0 by
/// default. On a GPU, the scope also overrides LibTorch's faulty operators for every kind of model.
class DeviceScope {
 public:
  explicit DeviceScope(c10::Device device);

 private:
  c10::DeviceGuard guard_;
  std::vector<torch::Library> overrides_;
};

}  // namespace shardtrain
