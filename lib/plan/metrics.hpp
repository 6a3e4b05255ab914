#pragma once

#include <optional>
#include <string>

#include "lib/plan/setup.hpp"
#include "lib/plan/tally.hpp"

namespace shardtrain {

/// By their names in metrics.jsonl without "valid_". Null stands for a mean of nothing.
using Metrics = nlohmann::ordered_json;

/// In Tally::reported, a metric's name with this holds how many samples it has a value for.
constexpr const char* counted_suffix = "/samples";

Metrics metrics_of(const Setup& setup, const Tally& validation);
/// "loss 0.3301  accuracy 88.12%"
std::string describe_metrics(const Metrics& metrics);

/// The value of `train.monitor`, if there is one. Throws if it is not measured at all.
std::optional<double> monitored(const TrainConfig& train, const Metrics& metrics);
/// By how much `value` of `train.monitor` is better than `other`.
double gain(const TrainConfig& train, double value, double other);

}  // namespace shardtrain
