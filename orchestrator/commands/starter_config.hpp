#pragma once

#include <string>
#include <vector>

#include "lib/loader/hdf5/contents.hpp"

namespace shardtrain {

/// Returns the `sample_axis` that a file's datasets most likely need.
std::string guess_sample_axis(const std::vector<DatasetSummary>& contents, std::size_t files);

/// Guesses a config for `files` from the `contents` and some values of `example`, the first file that has
/// samples. Throws an InputError if nothing in that file looks like inputs and targets.
std::string starter_config(const std::vector<std::string>& files, const std::string& example,
                           std::vector<DatasetSummary> contents);

}  // namespace shardtrain
