#pragma once

#include <functional>
#include <string>

#include "common/run/commit.hpp"
#include "common/run/work_dir.hpp"

// The files and lines that users read. All follow from the last commit, so a resumed run can write them
// again.
namespace shardtrain {

/// Writes the model and, at the end of an epoch, its metrics and perhaps the best model.
/// `require_claim` throws if another process has taken over.
void write_outputs(const WorkDir& work, const Setup& setup, const Commit& commit,
                   const std::function<void()>& require_claim);
void write_preprocessing(const WorkDir& work, const Setup& setup);

/// "epoch 2/10  train loss 0.3120  valid loss 0.3301  accuracy 88.12%  8.1 s  7,412 samples/s"
std::string describe_epoch(const Setup& setup, const Commit& commit);
/// "epoch 2/10  merge 17 at batch 120/469  loss 0.3120"
std::string describe_merge(const Setup& setup, const Commit& commit);
/// Whether that line says more than the epoch's does.
bool is_merge_news(const Setup& setup, const Commit& commit);
/// The data, the model and the rounds, in a few lines.
std::string describe_setup(const Setup& setup);
/// Where the models of a finished run are.
std::string describe_outcome(const WorkDir& work, const Setup& setup, const Commit& commit);

}  // namespace shardtrain
