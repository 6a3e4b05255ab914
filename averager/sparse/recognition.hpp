#pragma once

#include <string>
#include <vector>

namespace shardtrain {

/// Whether `inputs` are sparse text weights and not safetensors files; a mix is an InputError. An empty or
/// unreadable file counts as of the others' kind. Where none tells, empty files are text, as is anything
/// if `expects_text`.
bool are_sparse_text(const std::vector<std::string>& inputs, bool expects_text);

}  // namespace shardtrain
