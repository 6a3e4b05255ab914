#include "loader/value_check.hpp"

#include <cmath>
#include <format>
#include <limits>

#include "common/visit_element_type.hpp"

namespace shardtrain {
namespace {

constexpr float largest = std::numeric_limits<float>::max();

/// Without an early exit, so that it vectorises. NaN is in no range.
template <class T>
bool all_within(const T* values, int64_t count, float above) {
  unsigned outside = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<float>(values[i]);
    outside |= static_cast<unsigned>(!(value > above)) | static_cast<unsigned>(!(value <= largest));
  }
  return outside == 0;
}

}  // namespace

ValueCheck::ValueCheck(const ColumnConfig& config, const StoredColumn& stored, std::optional<int64_t> classes)
    : config_(config), type_(stored.type), values_(element_count(stored.shape)), classes_(classes) {}

std::optional<std::string> ValueCheck::fault_in(const std::byte* sample) const {
  const bool takes_logarithm = config_.transform == "log1p";
  std::optional<std::string> fault;
  visit_element_type(type_, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      const auto* values = reinterpret_cast<const T*>(sample);
      const bool cannot_be_wrong = std::is_unsigned_v<T> || (std::is_integral_v<T> && !takes_logarithm);
      const float above = takes_logarithm ? -1 : -std::numeric_limits<float>::infinity();
      if (!classes_ && (cannot_be_wrong || all_within(values, values_, above))) return;
      for (int64_t i = 0; i < values_ && !fault; ++i) fault = fault_in_value(static_cast<double>(values[i]));
    }
  });
  return fault;
}

std::optional<std::string> ValueCheck::fault_in_value(double value) const {
  if (!(std::abs(value) <= largest))
    return std::format("expected finite numbers that fit 32-bit floats, found {}", value);
  const bool takes_logarithm = config_.transform == "log1p";
  if (takes_logarithm && value <= -1) return std::format("log1p needs values above -1, found {}", value);
  if (!classes_) return std::nullopt;

  const double label = (takes_logarithm ? std::log1p(value) : value) * config_.scale + config_.offset;
  const auto classes = static_cast<double>(*classes_);
  if (label >= 0 && label < classes && std::trunc(label) == label) return std::nullopt;
  return std::format("expected a class number from 0 to {}, as the model has {} outputs; found {}{}",
                     *classes_ - 1, *classes_, label,
                     label == classes ? ". For labels counted from 1, give the target `offset: -1`" : "");
}

}  // namespace shardtrain
