#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/base/json.hpp"

// The config's rules, for editors and shells.
namespace shardtrain {

Json config_json_schema();

using KeyWords = std::map<std::string, std::vector<std::string>>;
/// Each key that takes a value, as in "merge.mode", with the fixed words among those values.
KeyWords words_by_key();

}  // namespace shardtrain
