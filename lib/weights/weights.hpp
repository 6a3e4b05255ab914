#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "lib/weights/safetensors.hpp"

// A weights file is a safetensors file with a model's state_dict and, optionally, its optimizer's state.
namespace shardtrain {

/// Metadata: a JSON list of the tensors that are not trained by gradients, such as BatchNorm statistics.
inline const std::string buffers_key = "shardtrain.buffers";

constexpr std::string_view optimizer_prefix = "optimizer/";

inline bool is_optimizer_state(std::string_view tensor) { return tensor.starts_with(optimizer_prefix); }

/// Copies a weights file without its optimizer state, so that PyTorch loads the copy strictly.
/// `before_publishing` may throw to prevent that.
void export_model(const fs::path& weights, const fs::path& target, Durability durability,
                  const std::function<void()>& before_publishing);
/// Copies the optimizer state alone. If there is none, the copy holds no tensors.
void export_optimizer_state(const fs::path& weights, const fs::path& target);
/// "final.optimizer.safetensors" for "final.safetensors".
fs::path optimizer_file_beside(fs::path model);

}  // namespace shardtrain
