#include "lib/plan/tally.hpp"

#include <algorithm>

namespace shardtrain {
namespace {

template <class T>
void add_each(std::vector<T>& sums, const std::vector<T>& more) {
  sums.resize(std::max(sums.size(), more.size()));
  for (std::size_t i = 0; i < more.size(); ++i) sums[i] += more[i];
}

}  // namespace

Score& Score::operator+=(const Score& other) {
  loss += other.loss;
  loss_weight += other.loss_weight;
  values += other.values;
  if (other.correct) correct = correct.value_or(0) + *other.correct;
  if (other.error) error = error.value_or(0) + *other.error;
  add_each(hits, other.hits);
  add_each(predicted, other.predicted);
  add_each(actual, other.actual);
  has_background = has_background || other.has_background;
  return *this;
}

Tally& Tally::operator+=(const Tally& other) {
  samples += other.samples;
  loss += other.loss;
  seconds += other.seconds;
  data_wait_seconds += other.data_wait_seconds;
  add_each(scores, other.scores);
  for (const auto& [name, sum] : other.reported) reported[name] += sum;
  exchange_seconds += other.exchange_seconds;
  learning_rate += other.learning_rate;
  gradient_norm += other.gradient_norm;
  gradient_norms += other.gradient_norms;
  squared_drift += other.squared_drift;
  return *this;
}

}  // namespace shardtrain
