#pragma once

#include <set>

#include "lib/config/model_config.hpp"
#include "lib/weights/safetensors.hpp"

namespace shardtrain {

/// Returns whether a glob matches a tensor, or a module that holds the tensor.
bool is_named_by(const std::string& tensor, const std::string& pattern);
/// Returns the tensors that `model.weights` provides to a model whose state_dict is `wanted`. Adds a warning
/// for unmatched tensors that the user did not exclude. Throws an InputError if the file does not fit.
std::set<std::string> choose_start_weights(const StartWeights& start, const TensorFile& file,
                                           const std::vector<TensorEntry>& wanted,
                                           std::vector<std::string>& warnings);

}  // namespace shardtrain
