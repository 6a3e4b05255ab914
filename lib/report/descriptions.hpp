#pragma once

#include <string>

#include "lib/report/history/history.hpp"
#include "lib/run/commit.hpp"

// These functions describe a run for the terminal and the log.
namespace shardtrain {

/// Returns a line like "epoch 2/10  train loss 0.3120  valid loss 0.3301  8.1 s  7,412 samples/s".
std::string describe_epoch(const Setup& setup, const Commit& commit);
/// Returns a line like "epoch 2/10  merge 17 at batch 120/469  loss 0.3120".
std::string describe_merge(const Setup& setup, const Commit& commit);
/// Returns whether the merge's line says more than the epoch's line does.
bool is_merge_news(const Setup& setup, const Commit& commit);
/// Describes the data, the model and the rounds in a few lines.
std::string describe_setup(const Setup& setup);
/// Describes where a finished run's time went, and where its models are.
std::string describe_outcome(const WorkDir& work, const Setup& setup, const Commit& commit,
                             const History& history);

}  // namespace shardtrain
