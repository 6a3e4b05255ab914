#pragma once

#include <string>
#include <vector>

#include "lib/loader/hdf5/contents.hpp"

namespace shardtrain {

/// The setting of `sample_axis` that a file's datasets most likely need.
std::string guess_sample_axis(const std::vector<DatasetSummary>& contents, std::size_t files);

/// A config that trains on `files`, guessed from the `contents` and the first values of the first that has
/// samples, `example`. Throws an InputError if nothing in it looks like inputs and targets.
std::string starter_config(const std::vector<std::string>& files, const std::string& example,
                           std::vector<DatasetSummary> contents);

}  // namespace shardtrain
