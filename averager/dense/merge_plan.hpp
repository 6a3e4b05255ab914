#pragma once

#include <array>
#include <functional>

#include "averager/dense/early_sums.hpp"
#include "averager/dense/outer_state.hpp"

namespace shardtrain {

struct MergedSlice {
  std::span<const std::byte> values;
  std::span<const std::byte> velocity;  ///< The span is empty if the slice has no outer velocity.
  double squared_drift = 0;
};

/// The files that a merge writes. Slices must be appended in order.
struct MergeOutput {
  std::unique_ptr<WeightsWriter> weights;
  std::unique_ptr<WeightsWriter> outer_state;

  void append(const MergedSlice& slice) const;
  void publish() const;
};

/// A merge whose inputs are all known, cut into slices. Every process computes the same slices.
class MergePlan {
 public:
  /// The memory that one thread merges in.
  struct Workspace {
    SliceSum sum;
    SliceSum::Buffers buffers;
    std::vector<std::byte> start;
    std::vector<std::byte> velocity;
  };

  /// Reads only the files' headers. The request's paths are relative to `base`. `early` may have the first
  /// inputs already.
  MergePlan(MergeRequest request, fs::path base, EarlySums early = {});

  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }
  [[nodiscard]] std::vector<MergeSource>& sources() { return files_.sources(); }
  [[nodiscard]] MergeSummary summary(double squared_drift) const;
  [[nodiscard]] int64_t velocity_bytes(const Slice& slice) const;

  /// Merges a slice, which must not be merged again. The result points into `room`. Several threads may call
  /// this at once.
  MergedSlice merge(const Slice& slice, Workspace& room, const OnRead& on_read);
  [[nodiscard]] MergeOutput begin_output() const;

 private:
  using Location = MergeInputs::Location;
  struct Tensor {
    std::optional<Location> start;
    std::optional<Location> velocity;
    Packing packing;  ///< The output either has the tensor or refers to its base.
  };

  void add_outer_step();
  void choose_references();

  MergeRequest request_;
  fs::path base_;
  MergeInputs files_;
  StoredSums early_sums_;
  std::vector<Tensor> tensors_;
  std::vector<Slice> slices_;
  std::optional<OuterState> outer_state_;
  OuterStep step_;
};

}  // namespace shardtrain
