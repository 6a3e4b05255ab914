#pragma once

#include "lib/loader/data_file.hpp"

namespace shardtrain {

std::unique_ptr<DataFile> open_with_plugin(const PluginConfig& config, const std::string& path);

}  // namespace shardtrain
