#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "lib/weights/safetensors.hpp"

// The arithmetic of a merge. Every element depends on that element of the inputs alone, so a merge can be cut
// into slices anywhere without changing a bit.
namespace shardtrain {

enum class MergeRule : std::uint8_t {
  parameter,  ///< The weighted mean, then the outer step.
  mean,       ///< Floating-point buffers and optimizer state.
  maximum,    ///< Integers and step counters.
};

/// Tells a file's tensors apart: by its list of buffers or, in a file without one, by PyTorch's names.
class RuleChooser {
 public:
  /// Throws an InputError for a pattern that matches no tensor.
  RuleChooser(const TensorFile& file, std::vector<std::string> buffer_patterns);
  explicit RuleChooser(std::set<std::string> buffers) : buffers_(std::move(buffers)) {}

  [[nodiscard]] MergeRule rule_for(const TensorEntry& tensor) const;

 private:
  std::set<std::string> buffers_;
  std::vector<std::string> patterns_;
};

/// The momentum of `auto` at a merge counted from 0.
double automatic_momentum(int64_t merge, int shards);

struct OuterStep {
  double lr = 1;
  double momentum = 0;
};

/// The type in which a parameter's outer velocity is stored.
constexpr ElementType velocity_type(ElementType parameter) {
  return parameter == ElementType::f64 ? ElementType::f64 : ElementType::f32;
}

/// Merges some consecutive elements of one tensor, taking the inputs in their order.
class SliceMerge {
 public:
  struct Addend {
    std::span<const std::byte> values;
    double weight;
  };
  /// So many inputs are added in one pass over the sums.
  static constexpr std::size_t best_group = 4;

  SliceMerge(ElementType type, MergeRule rule) : type_(type), rule_(rule) {}

  /// Begins another slice in the same memory.
  void reset(ElementType type, MergeRule rule);
  void add(std::span<const Addend> inputs);
  void add(std::span<const std::byte> values, double weight) { add(std::array{Addend{values, weight}}); }
  /// The inputs' squared distance from their mean, as a weighted mean; 0 unless they are parameters. Ask
  /// before the outer step.
  [[nodiscard]] double squared_drift() const;
  /// Moves the mean by the outer step from `start`, and updates `velocity`, unless that is empty.
  void apply_outer_step(const OuterStep& step, std::span<const std::byte> start,
                        std::span<std::byte> velocity);
  /// An element that is the same in every input keeps its bits.
  std::span<const std::byte> finish();

 private:
  ElementType type_;
  MergeRule rule_;
  std::vector<std::byte> values_;  ///< The first input, and in the end the result.
  std::vector<double> sums_;       ///< Empty once values_ holds the result.
  std::vector<std::uint8_t> differs_;
  double total_weight_ = 0;
  double squares_from_first_ = 0;  ///< The inputs' squared distances from the first, weighted.
};

}  // namespace shardtrain
