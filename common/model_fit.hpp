#pragma once

#include "common/config/config_file.hpp"
#include "common/setup.hpp"

namespace shardtrain {

/// Checks that inputs fit the model, and its output the targets and the loss.
void check_model_fit(const ConfigFile& file, const Setup& setup);

}  // namespace shardtrain
