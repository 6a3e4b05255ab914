#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "common/config/config.hpp"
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
/// Copies the optimizer state alone. If there is none, the copy holds no tensors.
void export_optimizer_state(const fs::path& weights, const fs::path& target);
/// "final.optimizer.safetensors" for "final.safetensors".
fs::path optimizer_file_beside(fs::path model);

/// Whether a glob matches a tensor, or a module that holds it.
bool is_named_by(const std::string& tensor, const std::string& pattern);
/// The tensors that `model.weights` gives a model whose state_dict is `wanted`. `warnings` gets what is left
/// out unasked. Throws an InputError if the file does not fit.
std::set<std::string> choose_start_weights(const StartWeights& start, const TensorFile& file,
                                           const std::vector<TensorEntry>& wanted,
                                           std::vector<std::string>& warnings);

}  // namespace shardtrain
