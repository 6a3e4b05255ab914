#pragma once

#include "lib/config/config_file.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Finds the config's files and checks, from their metadata alone, that they fit each other and the model.
/// Faults are InputErrors that name the line of the config.
Setup survey(const ConfigFile& file);

/// Makes the globs that a split has inherited stand for what they do in training, whatever the order in its
/// own files.
SplitConfig with_names_of_training(SplitConfig valid, const Setup& setup);
/// Empty for a layer list.
std::string checksum_of_model(const ConfigFile& file);

}  // namespace shardtrain
