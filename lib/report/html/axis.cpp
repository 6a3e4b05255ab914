#include "lib/report/html/axis.hpp"

#include <cmath>
#include <format>

#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

/// Returns the smallest step of at least `least` that is 1, 2 or 5 times a power of ten.
double round_step(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

std::vector<double> multiples(double step, double low, double high) {
  std::vector<double> found;
  const double first = std::ceil(low / step);
  for (int i = 0; (first + i) * step <= high + step / 1000; ++i) found.push_back((first + i) * step);
  return found;
}

}  // namespace

double Axis::place_of(double value) const {
  const double share =
      is_logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
  return std::lerp(start, end, share);
}

std::vector<double> Axis::ticks(int wanted) const {
  if (!is_logarithmic) {
    const std::vector<double> values = multiples(round_step((high - low) / wanted), low, high);
    return values.size() > 1 ? values : multiples(round_step((high - low) / 6), low, high);
  }
  const double decades = std::log10(high / low);
  std::vector<double> values;
  for (const double exponent :
       multiples(std::ceil(decades / wanted), std::log10(low) - 1, std::log10(high))) {
    for (const double factor : decades < 2.5 ? std::vector{1.0, 2.0, 5.0} : std::vector{1.0}) {
      if (const double value = factor * std::pow(10, exponent); low <= value && value <= high)
        values.push_back(value);
    }
  }
  return values;
}

std::string tick_label(double value) {
  const bool is_count = std::abs(value) >= 1000 && std::abs(value) < 1e8;
  return is_count ? with_commas(std::llround(value)) : std::format("{:.5g}", value);
}

std::string pixels(double place) { return std::format("{:.1f}", place); }

}  // namespace shardtrain
