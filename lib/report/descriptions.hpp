#pragma once

#include <string>

#include "lib/report/history/history.hpp"
#include "lib/run/commit.hpp"

// A run in words.
namespace shardtrain {

/// "epoch 2/10  train loss 0.3120  valid loss 0.3301  accuracy 88.12%  8.1 s  7,412 samples/s"
std::string describe_epoch(const Setup& setup, const Commit& commit);
/// "epoch 2/10  merge 17 at batch 120/469  loss 0.3120"
std::string describe_merge(const Setup& setup, const Commit& commit);
/// Whether that line says more than the epoch's does.
bool is_merge_news(const Setup& setup, const Commit& commit);
/// The data, the model and the rounds, in a few lines.
std::string describe_setup(const Setup& setup);
/// Of a finished run: where the time went, and where the models are.
std::string describe_outcome(const WorkDir& work, const Setup& setup, const Commit& commit,
                             const History& history);

}  // namespace shardtrain
