#include "lib/report/history/measure.hpp"

#include <algorithm>
#include <cmath>

#include "lib/plan/metrics.hpp"
#include "lib/run/round.hpp"

namespace shardtrain {
namespace {

constexpr int most_shard_curves = 64;  // More curves would be unreadable. The histogram covers all shards.

void add_shards(const Commit& commit, Measurements& measurements) {
  for (const auto& [shard, loss] : commit.shard_losses) {
    if (shard < most_shard_curves) measurements.scalars[std::format("{}{}", tag::shard_prefix, shard)] = loss;
    measurements.distributions["shard_loss"].push_back(loss);
  }
}

std::map<std::string, double> figures_of(const Setup& setup, const Commit& commit) {
  std::map<std::string, double> figures;
  if (commit.round == 0) return figures;
  const Tally& round = commit.last_round;
  const auto samples = static_cast<double>(round.samples);
  figures = {{tag::loss, round.mean_loss()},
             {tag::speed, samples / commit.round_seconds},
             {tag::gradient_norm, round.gradient_norm / static_cast<double>(round.gradient_norms)}};
  const auto add = [&](std::string_view prefix, const Metrics& metrics) {
    for (const auto& [name, value] : metrics.items()) {
      if (value.is_number()) figures[std::string(prefix) + name] = value;
    }
  };
  if (!setup.config.worker || setup.config.script() != nullptr) {
    figures[tag::data_wait] = round.data_wait_seconds / round.seconds;
    if (commit.round_seconds > 0) figures[tag::learning_rate] = round.learning_rate / samples;
    add(tag::train_prefix, reported_metrics(round));
  }
  if (setup.config.merge.mode != MergeMode::mpi_gradients && commit.shard_losses.size() > 1)
    figures[tag::drift] = std::sqrt(round.squared_drift);
  if (commit.ends_epoch() && commit.epoch.validation.samples > 0)
    add(tag::valid_prefix, metrics_of(setup, commit.epoch.validation));
  std::erase_if(figures, [](const auto& figure) { return !std::isfinite(figure.second); });  // NaN is unset.
  return figures;
}

}  // namespace

Measurements measure_round(const Setup& setup, const Commit& commit) {
  Measurements measurements{figures_of(setup, commit)};
  add_shards(commit, measurements);
  return measurements;
}

void end_curves_with(const Setup& setup, const Commit& commit, History& history) {
  const Position& position = commit.position;
  const double epochs = position.epoch + static_cast<double>(position.step) /
                                             static_cast<double>(steps_per_epoch(setup, position.shards));
  for (auto& [name, curve] : history.curves) curve.cut_after(epochs);
  for (const auto& [name, value] : figures_of(setup, commit)) {
    CurvePoint point{epochs, value, value, value};
    if (name == tag::loss) {
      for (const auto& [shard, loss] : commit.shard_losses) {
        point.low = std::min(point.low, loss);
        point.high = std::max(point.high, loss);
      }
    }
    history.curves[name].extend(point);
  }
}

}  // namespace shardtrain
