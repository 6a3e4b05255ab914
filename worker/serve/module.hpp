#pragma once

#include <string>

namespace shardtrain {

/// Loads libshardtrain-NAME.so, which brings `library` with it, and returns the address of its variable
/// shardtrain_NAME_entry. Faults are InputErrors.
const void* load_module(const std::string& name, std::string_view library);

}  // namespace shardtrain
