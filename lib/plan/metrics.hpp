#pragma once

#include <optional>
#include <string>

#include "lib/plan/setup.hpp"
#include "lib/plan/tally.hpp"

namespace shardtrain {

/// The keys are the names in metrics.jsonl without "valid_". Null stands for a mean over no values.
using Metrics = nlohmann::ordered_json;

/// In Tally::reported, a metric's name with this suffix holds the number of samples that the metric covers.
constexpr const char* counted_suffix = "/samples";

/// Returns the means of what worker.command has reported.
Metrics reported_metrics(const Tally& tally);
/// Returns an epoch's losses and metrics under their names in metrics.jsonl.
Metrics epoch_metrics(const Setup& setup, const Tally& training, const Tally& validation);
Metrics metrics_of(const Setup& setup, const Tally& validation);
/// Formats the metrics as in "loss 0.3301  accuracy 88.12%".
std::string describe_metrics(const Metrics& metrics);

/// Returns the value of `train.monitor`, or nothing if it is null. Throws if the metric is not reported.
std::optional<double> monitored(const TrainConfig& train, const Metrics& metrics);
/// Returns by how much `value` is better than `other`, as values of `train.monitor`.
double gain(const TrainConfig& train, double value, double other);

}  // namespace shardtrain
