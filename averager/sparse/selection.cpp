#include "averager/sparse/selection.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <vector>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

/// The names are in the order of Norm.
const std::vector<std::string> norm_names{"l0", "l1", "l2", "linfty", "mean", "median"};

}  // namespace

std::optional<double> parse_finite(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc::invalid_argument || end != text.end()) return std::nullopt;
  // from_chars refuses both underflow and overflow, but only overflow is an error here.
  if (error == std::errc::result_out_of_range) value = std::strtod(std::string(text).c_str(), nullptr);
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

Selection Selection::parse(const std::string& text, std::string_view flag) {
  std::istringstream stream(text);
  const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
  if (words.size() != 3) {
    throw InputError("{}: expected 'NORM select_k K' or 'NORM cut THRESHOLD' in quotes, found {}", flag,
                     quote(text));
  }
  const auto name = std::ranges::find(norm_names, words[0]);
  if (name == norm_names.end())
    throw InputError("{}: unknown norm {}; expected one of {}", flag, quote(words[0]), join(norm_names));
  const auto norm = static_cast<Norm>(name - norm_names.begin());

  const std::optional<double> number = parse_finite(words[2]);
  if (words[1] == "cut") {
    if (!number) throw InputError("{}: cut: expected a number, found {}", flag, quote(words[2]));
    return {.norm = norm, .threshold = *number};
  }
  if (words[1] != "select_k")
    throw InputError("{}: expected select_k or cut after the norm, found {}", flag, quote(words[1]));
  if (!number || *number < 1 || *number != std::floor(*number))
    throw InputError("{}: select_k: expected a whole number of at least 1, found {}", flag, quote(words[2]));
  return {.norm = norm, .best = static_cast<int64_t>(std::min(*number, 1e18))};
}

std::string Selection::describe() const {
  const std::string& name = norm_names.at(static_cast<std::size_t>(norm));
  return best ? std::format("{} select_k {}", name, *best) : std::format("{} cut {}", name, threshold);
}

}  // namespace shardtrain
