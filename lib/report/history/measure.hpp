#pragma once

#include "lib/report/history/history.hpp"
#include "lib/report/tensorboard/event_records.hpp"
#include "lib/run/commit.hpp"

// These functions compute what a commit adds to the curves of TensorBoard and of the report.
namespace shardtrain {

namespace tag {
constexpr const char* loss = "train/loss";
constexpr const char* learning_rate = "train/learning_rate";
constexpr const char* gradient_norm = "train/gradient_norm";
constexpr const char* drift = "train/shard_drift";
constexpr const char* speed = "speed/samples_per_second";
constexpr const char* data_wait = "speed/data_wait_fraction";
constexpr std::string_view train_prefix = "train/";
constexpr std::string_view valid_prefix = "valid/";
constexpr std::string_view shard_prefix = "shard_loss/";
}  // namespace tag

/// Returns the measurements of the commit's round. The initial weights have none.
Measurements measure_round(const Setup& setup, const Commit& commit);
/// Extends or cuts the curves so that they end with the commit.
void end_curves_with(const Setup& setup, const Commit& commit, History& history);

}  // namespace shardtrain
