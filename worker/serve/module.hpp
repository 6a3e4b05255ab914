#pragma once

#include <string>

namespace shardtrain {

/// Loads libshardtrain-NAME.so, which links `library`, and returns the address of its variable
/// shardtrain_NAME_entry. Throws an InputError if the module cannot be loaded or is of another build.
const void* load_module(const std::string& name, std::string_view library);

}  // namespace shardtrain
