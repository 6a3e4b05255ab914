#pragma once

#include <string>
#include <vector>

namespace shardtrain {

/// Returns whether `inputs` are sparse text weights rather than safetensors files, and throws an InputError
/// for a mix. Empty and unreadable files count as the kind of the others. If there are no others, the result
/// is true if all files are empty or `expects_text` is set.
bool are_sparse_text(const std::vector<std::string>& inputs, bool expects_text);

}  // namespace shardtrain
