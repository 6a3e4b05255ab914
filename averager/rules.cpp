#include "averager/rules.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>

#include "common/error.hpp"
#include "common/text.hpp"
#include "common/visit_element_type.hpp"
#include "common/weights.hpp"

namespace shardtrain {
namespace {

template <class T>
T load(const std::byte* values, std::size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* values, std::size_t index, T value) {
  std::memcpy(values + index * sizeof(T), &value, sizeof(T));
}

/// An unsigned integer of T's size, to compare bits: NaN then equals itself, and -0 differs from 0.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t,
                                std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>>;

template <class T>
void add_weighted(const std::byte* __restrict input, const std::byte* __restrict first, double weight,
                  std::span<double> sums, std::uint8_t* __restrict differs) {
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i] += weight * static_cast<double>(load<T>(input, i));
    differs[i] |= static_cast<std::uint8_t>(load<Bits<T>>(input, i) != load<Bits<T>>(first, i));
  }
}

template <class T>
void keep_maximum(std::span<const std::byte> input, std::byte* maximum) {
  using Comparable = std::conditional_t<std::is_integral_v<T>, T, double>;
  for (std::size_t i = 0; i < input.size() / sizeof(T); ++i) {
    const T value = load<T>(input.data(), i);
    if (static_cast<Comparable>(value) > static_cast<Comparable>(load<T>(maximum, i)))
      store(maximum, i, value);
  }
}

template <class Visit>
void visit_floating(ElementType type, const Visit& visit) {
  visit_element_type(type, [&]<class T>(T sample) {
    if constexpr (!std::is_integral_v<T>) visit(sample);
  });
}

bool matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

RuleChooser::RuleChooser(const TensorFile& file, std::vector<std::string> buffer_patterns)
    : patterns_(std::move(buffer_patterns)) {
  const std::string path = file.file().path();
  for (const std::string& pattern : patterns_) {
    if (std::ranges::none_of(file.tensors(),
                             [&](const TensorEntry& tensor) { return matches(pattern, tensor.name); })) {
      throw InputError("--buffer {} matches no tensor of {}", quote(pattern), path);
    }
  }
  const auto listed = file.metadata().find(buffers_key);
  if (listed == file.metadata().end()) {
    patterns_.insert(patterns_.end(), {"*running_mean", "*running_var"});
    return;
  }
  try {
    buffers_ = Json::parse(listed->second).get<std::set<std::string>>();
  } catch (const Json::exception&) {
    throw InputError("{}: expected a JSON list of names as the metadata {}, found {}", path, buffers_key,
                     quote(listed->second));
  }
}

MergeRule RuleChooser::rule_for(const TensorEntry& tensor) const {
  const std::string& name = tensor.name;
  if (!is_floating(tensor.type)) return MergeRule::maximum;
  if (is_optimizer_state(name)) return name.ends_with("/step") ? MergeRule::maximum : MergeRule::mean;
  const bool is_buffer =
      buffers_.contains(name) ||
      std::ranges::any_of(patterns_, [&](const std::string& pattern) { return matches(pattern, name); });
  return is_buffer ? MergeRule::mean : MergeRule::parameter;
}

double automatic_momentum(int64_t merge, int shards) {
  const auto t = static_cast<double>(merge);
  return std::min({t / (t + 3), 1 - 1.0 / shards, 0.85});
}

void SliceMerge::add(std::span<const std::byte> values, double weight) {
  if (total_weight_ == 0) {
    values_.assign(values.begin(), values.end());
    sums_.assign(rule_ == MergeRule::maximum ? 0 : values.size() / size_of(type_), 0.0);
    differs_.assign(sums_.size(), 0);
  }
  total_weight_ += weight;
  if (rule_ == MergeRule::maximum) {
    visit_element_type(type_, [&]<class T>(T) { keep_maximum<T>(values, values_.data()); });
  } else {
    visit_floating(type_, [&]<class T>(T) {
      add_weighted<T>(values.data(), values_.data(), weight, sums_, differs_.data());
    });
  }
}

template <class T>
double SliceMerge::mean_at(std::size_t index) const {
  return differs_[index] != 0 ? sums_[index] / total_weight_
                              : static_cast<double>(load<T>(values_.data(), index));
}

void SliceMerge::take_outer_step(const OuterStep& step, std::span<const std::byte> start,
                                 std::span<std::byte> velocity) {
  const bool is_plain_mean = step.momentum == 0 && step.lr == 1;
  visit_floating(type_, [&]<class T>(T) {
    using Velocity = std::conditional_t<std::is_same_v<T, double>, double, float>;
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      const auto from = static_cast<double>(load<T>(start.data(), i));
      const double mean = mean_at<T>(i);
      const double change = from == mean ? 0 : from - mean;  // an infinite constant has not changed either
      double moving = 0;
      if (!velocity.empty()) {
        moving = step.momentum * load<Velocity>(velocity.data(), i) + change;
        store(velocity.data(), i, static_cast<Velocity>(moving));
      }
      if (!is_plain_mean)
        store(values_.data(), i, static_cast<T>(from - step.lr * (change + step.momentum * moving)));
    }
  });
  if (!is_plain_mean) sums_.clear();
}

std::span<const std::byte> SliceMerge::finish() {
  visit_floating(type_, [&]<class T>(T) {
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      if (differs_[i] != 0) store(values_.data(), i, static_cast<T>(mean_at<T>(i)));
    }
  });
  sums_.clear();
  return values_;
}

}  // namespace shardtrain
