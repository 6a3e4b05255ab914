#pragma once

#include <torch/csrc/jit/api/module.h>

#include <memory>
#include <vector>

namespace shardtrain {

/// Makes a loaded module's `with torch.autocast(...)` blocks act as they do in Python. TorchScript leaves
/// them to its optimiser, which shardtrain turns off. The result must live as long as the module runs.
[[nodiscard]] std::vector<std::unique_ptr<torch::jit::Function>> honour_autocast(
    const torch::jit::Module& module);

}  // namespace shardtrain
