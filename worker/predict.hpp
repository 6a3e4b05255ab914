#pragma once

#include <string>
#include <vector>

#include "common/config/config_file.hpp"

namespace shardtrain {

struct PredictOptions {
  std::string weights;
  std::string output;
  std::vector<std::string> data;
};

/// Writes a model's predictions for some data, and prints its metrics if the data has targets.
void predict(const ConfigFile& config, const PredictOptions& options);

}  // namespace shardtrain
