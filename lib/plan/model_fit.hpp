#pragma once

#include "lib/config/config_file.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Checks that inputs fit the model, and its output the targets and the loss.
void check_model_fit(const ConfigFile& file, const Setup& setup);

/// The part of that for which a model other than a layer list must be run. Throws an InputError.
void check_outputs(const Setup& setup, Split split, const std::vector<Shape>& outputs);
/// As much of it as needs no targets at hand.
void check_output_count(const Setup& setup, const std::vector<Shape>& outputs);

}  // namespace shardtrain
