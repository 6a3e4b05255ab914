#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "lib/loader/sample_buffer.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Finds values that would spoil training, while their file and row are still known.
class ValueCheck {
 public:
  /// For column number `column` of a split's index.
  ValueCheck(const Setup& setup, Split split, std::size_t column);

  /// A quick test of any number of values, which may fail it and yet be fine.
  [[nodiscard]] bool are_plainly_fine(std::span<const std::byte> values) const;
  /// What is wrong with a sample, if anything is.
  [[nodiscard]] std::optional<ValueFault> fault_in(const std::byte* sample) const;

 private:
  template <class T>
  [[nodiscard]] bool are_plainly_fine(const T* values, int64_t count) const;
  template <class T>
  [[nodiscard]] std::optional<ValueFault> worst_fault_in(const T* values) const;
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
