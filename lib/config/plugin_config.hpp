#pragma once

#include <map>
#include <string>

namespace shardtrain {

struct PluginConfig {
  std::string file;
  std::map<std::string, std::string> options;
};

}  // namespace shardtrain
