#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/base/json.hpp"

// These functions export the config's rules for editors and shell completion.
namespace shardtrain {

Json config_json_schema();

using KeyWords = std::map<std::string, std::vector<std::string>>;
/// Returns each key that takes a value, such as "merge.mode", with the fixed words that the key accepts.
KeyWords words_by_key();

}  // namespace shardtrain
