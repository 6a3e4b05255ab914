#pragma once

#include <array>
#include <functional>

#include "averager/dense/merge_source.hpp"
#include "averager/dense/outer_state.hpp"
#include "lib/protocol/merge_request.hpp"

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

/// A merge request whose files agree with each other, cut into slices. Every process
/// computes the same slices.
class MergePlan {
 public:
  /// The memory that one thread merges in.
  struct Workspace {
    SliceMerge merge{ElementType::f32, MergeRule::mean};
    std::array<std::vector<std::byte>, SliceMerge::best_group> inputs;
    std::vector<std::byte> start;
    std::vector<std::byte> velocity;
  };
  using OnRead = std::function<void(std::size_t source, std::span<const std::byte> bytes)>;

  /// Reads only the files' headers. The request's paths are relative to `base`.
  MergePlan(MergeRequest request, fs::path base);

  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }
  /// Returns the inputs in order, then the start weights and the outer state if the merge has them.
  [[nodiscard]] std::vector<MergeSource>& sources() { return sources_; }
  [[nodiscard]] MergeSummary summary(double squared_drift) const;
  [[nodiscard]] int64_t velocity_bytes(const Slice& slice) const;

  /// Merges a slice, and passes `on_read` each source's bytes, even if empty. The result points into `room`.
  MergedSlice merge(const Slice& slice, Workspace& room, const OnRead& on_read) const;
  [[nodiscard]] MergeOutput begin_output() const;

 private:
  void add_tensor(const TensorEntry& tensor, MergeRule rule);
  void add_inputs();
  void add_outer_step();
  void add_source(const TensorFile& file, MergeSource::Role role, double weight,
                  std::vector<int64_t> offsets);

  MergeRequest request_;
  fs::path base_;
  TensorFile first_;
  int64_t most_open_files_;
  std::vector<TensorEntry> tensors_;
  std::vector<MergeRule> rules_;  ///< Each tensor has one rule.
  std::vector<Slice> slices_;
  std::vector<MergeSource> sources_;
  MergeSource::Offsets last_offsets_;
  std::optional<OuterState> outer_state_;
  OuterStep step_;
};

}  // namespace shardtrain
