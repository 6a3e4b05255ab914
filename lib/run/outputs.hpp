#pragma once

#include <functional>

#include "lib/protocol/work_dir.hpp"
#include "lib/run/commit.hpp"

// These functions write the files that users read. A resumed run can rewrite them all from the last commit.
namespace shardtrain {

/// Writes the model and, at the end of an epoch, its metrics and perhaps the best model.
/// `require_claim` throws if another process has taken over.
void write_outputs(const WorkDir& work, const Setup& setup, const Commit& commit,
                   const std::function<void()>& require_claim);
void write_preprocessing(const WorkDir& work, const Setup& setup);

}  // namespace shardtrain
