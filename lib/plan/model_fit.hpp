#pragma once

#include "lib/config/config_file.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Checks that the inputs fit the model, and that the model's output fits the targets and the loss.
void check_model_fit(const ConfigFile& file, const Setup& setup);

/// Throws an InputError unless the model's `outputs` fit the targets and their losses.
void check_outputs(const Setup& setup, Split split, const std::vector<Shape>& outputs);
/// Checks only the number of outputs, which does not need the targets' shapes.
void check_output_count(const Setup& setup, const std::vector<Shape>& outputs);

}  // namespace shardtrain
