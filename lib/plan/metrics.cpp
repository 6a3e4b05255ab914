#include "lib/plan/metrics.hpp"

#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

Metrics ratio(double sum, double count) { return count > 0 ? Metrics(sum / count) : Metrics(); }

Metrics mean_of(const Metrics& values, std::size_t first = 0) {
  double sum = 0;
  double count = 0;
  for (std::size_t i = first; i < values.size(); ++i) {
    if (values[i].is_null()) continue;
    sum += values[i].get<double>();
    ++count;
  }
  return ratio(sum, count);
}

Metrics metrics_of_target(const TrainConfig& train, const Score& score) {
  Metrics metrics = Metrics::object();
  if (score.correct) metrics["accuracy"] = ratio(*score.correct, score.values);
  if (score.error) metrics["mae"] = ratio(*score.error, score.values);
  if (score.hits.empty()) return metrics;

  Metrics dice;
  Metrics recall;
  for (std::size_t i = 0; i < score.hits.size(); ++i) {
    dice.push_back(ratio(2 * score.hits[i], score.predicted[i] + score.actual[i]));
    recall.push_back(ratio(score.hits[i], score.actual[i]));
  }
  if (train.asks_for("dice")) {
    metrics["dice"] = mean_of(dice, score.has_background ? 1 : 0);
    metrics["dice_per_class"] = dice;
  }
  if (train.asks_for("recall")) {
    metrics["recall"] = mean_of(recall);
    metrics["recall_per_class"] = recall;
  }
  return metrics;
}

/// Computes the loss as if all samples were one batch. A mean of batch means would differ with class weights.
double loss_of(const TrainConfig& train, const Tally& tally) {
  if (train.has_own_loss()) return tally.mean_loss();
  double loss = 0;
  for (std::size_t i = 0; i < tally.scores.size(); ++i) {
    if (const Score& score = tally.scores[i]; score.loss_weight > 0)
      loss += train.loss[i].factor * score.loss / score.loss_weight;
  }
  return loss;
}

}  // namespace

Metrics reported_metrics(const Tally& tally) {
  Metrics metrics = Metrics::object();
  for (const auto& [name, sum] : tally.reported) {
    if (const auto count = tally.reported.find(name + counted_suffix); count != tally.reported.end())
      metrics[name] = ratio(sum, count->second);
  }
  return metrics;
}

Metrics epoch_metrics(const Setup& setup, const Tally& training, const Tally& validation) {
  Metrics metrics{{"train_loss", training.mean_loss()}};
  const auto add = [&](const std::string& prefix, const Metrics& more) {
    for (const auto& [name, value] : more.items()) metrics[prefix + name] = value;
  };
  if (setup.config.script() != nullptr) add("train_", reported_metrics(training));
  if (validation.samples > 0) add("valid_", metrics_of(setup, validation));
  return metrics;
}

Metrics metrics_of(const Setup& setup, const Tally& validation) {
  const TrainConfig& train = setup.config.train;
  Metrics metrics{{"loss", loss_of(train, validation)}};
  metrics.update(reported_metrics(validation));

  Metrics by_name = Metrics::object();
  Metrics by_target = Metrics::array();
  for (std::size_t i = 0; i < validation.scores.size(); ++i) {
    const Score& score = validation.scores[i];
    const Metrics own = metrics_of_target(train, score);
    for (const auto& [name, value] : own.items()) by_name[name].push_back(value);
    Metrics entry{{"target", setup.train.columns[setup.inputs() + i].name()}};
    if (!train.has_own_loss()) entry["loss"] = ratio(score.loss, score.loss_weight);
    entry.update(own);
    by_target.push_back(entry);
  }
  for (const auto& [name, values] : by_name.items()) {
    if (values.size() == 1 || !values.front().is_array())
      metrics[name] = values.size() == 1 ? values.front() : mean_of(values);
  }
  if (by_target.size() > 1) metrics["per_target"] = by_target;
  return metrics;
}

std::string describe_metrics(const Metrics& metrics) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : metrics.items()) {
    if (!value.is_number()) continue;
    if (name == "accuracy" || name == "recall") {
      parts.push_back(std::format("{} {:.2f}%", name, 100 * value.get<double>()));
    } else {
      parts.push_back(std::format("{} {}",
                                  name == "mae"    ? "MAE"
                                  : name == "dice" ? "Dice"
                                                   : name,
                                  figure(value)));
    }
  }
  return join(parts, "  ");
}

std::optional<double> monitored(const TrainConfig& train, const Metrics& metrics) {
  if (!metrics.contains(train.monitor))
    throw Error("train.monitor is {}, which the worker does not report", train.monitor);
  const Metrics& value = metrics[train.monitor];
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

double gain(const TrainConfig& train, double value, double other) {
  const char* usual = train.monitor == "loss" || train.monitor == "mae" ? "min" : "max";
  return train.monitor_direction.value_or(usual) == "min" ? other - value : value - other;
}

}  // namespace shardtrain
