#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "common/safetensors.hpp"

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

}  // namespace shardtrain
