#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lib/base/json.hpp"

namespace shardtrain {

/// Sums over the values of one target in validation. What is not measured is absent or empty.
struct Score {
  double loss = 0;
  double loss_weight = 0;  ///< The mean loss divides by this total weight of the values not ignored.
  double values = 0;
  std::optional<double> correct;
  std::optional<double> error;
  // The next three vectors have an entry for each class.
  std::vector<double> hits;
  std::vector<double> predicted;
  std::vector<double> actual;
  bool has_background = false;  ///< If true, class 0 is the background.

  Score& operator+=(const Score& other);
};
SHARDTRAIN_RECORD(Score, loss, loss_weight, values, correct, error, hits, predicted, actual, has_background)

/// Sums over samples, so that tasks add up to rounds, and rounds to epochs.
struct Tally {
  std::int64_t samples = 0;
  double loss = 0;
  double seconds = 0;
  double data_wait_seconds = 0;
  std::vector<Score> scores;               ///< Each target has one score.
  std::map<std::string, double> reported;  ///< worker.command reports these metrics.
  double exchange_seconds = 0;             ///< Counts loading and saving weights, and waiting for ranks.
  double learning_rate = 0;
  // The next two fields sum over the few steps at which the norm is measured.
  double gradient_norm = 0;
  std::int64_t gradient_norms = 0;
  double squared_drift = 0;  ///< Sums SliceMerge::squared_drift() over all parameters.

  Tally& operator+=(const Tally& other);
  [[nodiscard]] double mean_loss() const { return loss / static_cast<double>(samples); }
};
SHARDTRAIN_RECORD(Tally, samples, loss, seconds, data_wait_seconds, scores, reported, exchange_seconds,
                  learning_rate, gradient_norm, gradient_norms, squared_drift)

}  // namespace shardtrain
