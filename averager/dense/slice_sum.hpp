#pragma once

#include <array>
#include <functional>

#include "averager/dense/merge_inputs.hpp"
#include "averager/dense/slices.hpp"

namespace shardtrain {

/// The callback gets the bytes that have been read from a source, to verify them.
using OnRead = std::function<void(std::size_t source, int64_t offset, std::span<const std::byte> bytes)>;

/// One slice of the first inputs of a merge, added in order.
struct SliceSum {
  struct Buffers {
    std::vector<std::byte> codes;
    std::array<std::vector<std::byte>, SliceMerge::best_group> inputs;
  };

  /// Starts a new slice, reusing the memory.
  void reset(const Slice& slice);
  /// Adds the inputs that have not been added yet.
  void catch_up(const MergeInputs& files, const Slice& slice, Buffers& buffers, const OnRead& on_read);
  void for_each_array(const auto& visit) {
    merge.for_each_array(visit);
    visit(base);
  }

  SliceMerge merge{ElementType::f32, MergeRule::mean};
  std::size_t inputs = 0;
  std::vector<std::byte> base;  ///< The bytes are empty unless an input builds on them.
};

/// Returns where an input's file has a slice. The range is empty if the input lacks it or refers to its base.
Range stored_bytes(const MergeInputs::Input& input, const Slice& slice);

/// Reads a slice of plain values of `type` into `room`.
std::span<std::byte> read_slice(const MergeInputs& files, MergeInputs::Location location, const Slice& slice,
                                ElementType type, std::vector<std::byte>& room, const OnRead& on_read);

}  // namespace shardtrain
