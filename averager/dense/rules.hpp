#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lib/weights/packed_file.hpp"

// This file holds the arithmetic of a merge. Each output slice depends only on the same slice of the inputs,
// so the slices can be merged anywhere and in any order without changing a bit.
namespace shardtrain {

enum class MergeRule : std::uint8_t {
  parameter,  ///< Parameters get the weighted mean, then the outer step.
  mean,       ///< Floating-point buffers and optimizer state get the weighted mean.
  maximum,    ///< Integers and step counters get the maximum.
  first,      ///< What the file lists as unmerged is taken from the first input.
};

/// Chooses each tensor's rule from the file's list of buffers or, without that list, from PyTorch's names.
class RuleChooser {
 public:
  /// Throws an InputError for a pattern that matches no tensor.
  RuleChooser(const PackedFile& file, std::vector<std::string> buffer_patterns);
  explicit RuleChooser(std::set<std::string> buffers) : buffers_(std::move(buffers)) {}

  [[nodiscard]] MergeRule rule_for(const TensorEntry& tensor) const;

 private:
  std::set<std::string> buffers_;
  std::set<std::string> unmerged_;
  std::vector<std::string> patterns_;
};

/// Returns the momentum that `auto` means at merge number `merge`, counted from 0.
double automatic_momentum(int64_t merge, int shards);

struct OuterStep {
  double lr = 1;
  double momentum = 0;
  bool orthogonalizes = false;
  int64_t earlier_merges = 0;
  bool stays_at_mean = false;  ///< An orthogonalized step only updates the velocity.
};

/// Returns the type in which a parameter's outer velocity is stored.
constexpr ElementType velocity_type(ElementType parameter) {
  return parameter == ElementType::f64 ? ElementType::f64 : ElementType::f32;
}

/// Merges a range of consecutive elements of one tensor, adding the inputs in order.
class SliceMerge {
 public:
  struct Addend {
    std::span<const std::byte> values;
    double weight;
  };
  /// One pass over the sums adds this many inputs.
  static constexpr std::size_t best_group = 4;

  SliceMerge(ElementType type, MergeRule rule) : type_(type), rule_(rule) {}

  /// Starts a new slice, reusing the memory.
  void reset(ElementType type, MergeRule rule);
  void add(std::span<const Addend> inputs);
  void add(std::span<const std::byte> values, double weight) { add(std::array{Addend{values, weight}}); }
  /// Returns the weighted mean of the inputs' squared distances from their mean, or 0 if the tensor is not a
  /// parameter. Must be called before apply_outer_step().
  [[nodiscard]] double squared_drift() const;
  /// Applies the outer step from `start` towards the mean, and updates `velocity` unless it is empty. An
  /// orthogonalized step sees the slice as rows of `columns` elements.
  void apply_outer_step(const OuterStep& step, std::span<const std::byte> start,
                        std::span<std::byte> velocity, int64_t columns);
  /// Returns the merged values. An element that is the same in every input keeps its bits.
  std::span<const std::byte> finish();
  /// Visits the vectors, so that the caller can keep their contents elsewhere for a while.
  void for_each_array(const auto& visit) {
    visit(values_);
    visit(sums_);
    visit(differs_);
  }

 private:
  [[nodiscard]] bool takes_mean() const { return rule_ == MergeRule::parameter || rule_ == MergeRule::mean; }
  template <class T>
  void apply_orthogonal_step(const OuterStep& step, const std::byte* start, std::span<std::byte> velocity,
                             int64_t columns);

  ElementType type_;
  MergeRule rule_;
  std::vector<std::byte> values_;  ///< Holds the first input, and later the result.
  std::vector<double> sums_;       ///< The sums are cleared once values_ holds the result.
  std::vector<std::uint8_t> differs_;
  double total_weight_ = 0;
  double squares_from_first_ = 0;  ///< Sums the inputs' weighted squared distances from the first input.
};

}  // namespace shardtrain
