#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "common/setup.hpp"
#include "loader/sample_buffer.hpp"

namespace shardtrain {

/// Finds values that would spoil training, while their file and row are still known.
class ValueCheck {
 public:
  /// For column number `column` of a split's index.
  ValueCheck(const Setup& setup, Split split, std::size_t column);

  /// What is wrong with a sample, if anything is.
  [[nodiscard]] std::optional<ValueFault> fault_in(const std::byte* sample) const;

 private:
  [[nodiscard]] std::optional<ValueFault> fault_in_value(double value) const;

  ColumnConfig config_;
  ElementType type_;
  int64_t values_;
  float lowest_usual_;  ///< As stored, and exclusive.
  float highest_usual_;
  std::optional<int64_t> classes_;
  std::optional<int64_t> ignored_class_;
  bool holds_probabilities_ = false;
  bool is_integer_;
};

}  // namespace shardtrain
