#pragma once

#include <set>

#include "lib/config/model_config.hpp"
#include "lib/weights/safetensors.hpp"

namespace shardtrain {

/// Whether a glob matches a tensor, or a module that holds it.
bool is_named_by(const std::string& tensor, const std::string& pattern);
/// The tensors that `model.weights` gives a model whose state_dict is `wanted`. `warnings` gets what is left
/// out unasked. Throws an InputError if the file does not fit.
std::set<std::string> choose_start_weights(const StartWeights& start, const TensorFile& file,
                                           const std::vector<TensorEntry>& wanted,
                                           std::vector<std::string>& warnings);

}  // namespace shardtrain
