#pragma once

#include "lib/report/history/history.hpp"
#include "lib/report/tensorboard/event_records.hpp"
#include "lib/run/commit.hpp"

// What a commit adds to the curves of TensorBoard and of the report.
namespace shardtrain {

namespace tag {
constexpr const char* loss = "train/loss";
constexpr const char* learning_rate = "train/learning_rate";
constexpr const char* gradient_norm = "train/gradient_norm";
constexpr const char* drift = "train/shard_drift";
constexpr const char* speed = "speed/samples_per_second";
constexpr const char* data_wait = "speed/data_wait_fraction";
constexpr std::string_view valid_prefix = "valid/";
constexpr std::string_view shard_prefix = "shard_loss/";
}  // namespace tag

/// Of the commit's round; nothing for the initial weights.
Measurements measure_round(const Setup& setup, const Commit& commit);
/// Makes the curves end with the commit, whether they have yet to reach it or have gone past it.
void end_curves_with(const Setup& setup, const Commit& commit, History& history);

}  // namespace shardtrain
