#include "worker/train/score_sums.hpp"

namespace shardtrain {
namespace {

std::optional<double> as_number(const at::Tensor& sum) {
  return sum.defined() ? std::optional(sum.item<double>()) : std::nullopt;
}

std::vector<double> as_numbers(const at::Tensor& sums) {
  if (!sums.defined()) return {};
  const at::Tensor values = sums.cpu().contiguous();
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

}  // namespace

ScoreSums& ScoreSums::operator+=(const ScoreSums& other) {
  for (const auto sum : {&ScoreSums::loss, &ScoreSums::loss_weight, &ScoreSums::values, &ScoreSums::correct,
                         &ScoreSums::error, &ScoreSums::hits, &ScoreSums::predicted, &ScoreSums::actual}) {
    if ((other.*sum).defined()) this->*sum = (this->*sum).defined() ? this->*sum + other.*sum : other.*sum;
  }
  has_background = has_background || other.has_background;
  return *this;
}

std::vector<Score> fetch(const std::vector<ScoreSums>& sums) {
  std::vector<Score> scores(sums.size());
  std::ranges::transform(sums, scores.begin(), [](const ScoreSums& sum) {
    return Score{.loss = as_number(sum.loss).value_or(0),
                 .loss_weight = as_number(sum.loss_weight).value_or(0),
                 .values = as_number(sum.values).value_or(0),
                 .correct = as_number(sum.correct),
                 .error = as_number(sum.error),
                 .hits = as_numbers(sum.hits),
                 .predicted = as_numbers(sum.predicted),
                 .actual = as_numbers(sum.actual),
                 .has_background = sum.has_background};
  });
  return scores;
}

}  // namespace shardtrain
