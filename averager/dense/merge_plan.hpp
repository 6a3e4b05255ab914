#pragma once

#include <array>
#include <functional>

#include "averager/dense/merge_source.hpp"
#include "averager/dense/outer_state.hpp"
#include "lib/protocol/merge_request.hpp"

namespace shardtrain {

struct MergedSlice {
  std::span<const std::byte> values;
  std::span<const std::byte> velocity;  ///< Empty where the outer state holds none.
  double squared_drift = 0;
};

/// The files that a merge writes. Slices must come in their order.
struct MergeOutput {
  std::unique_ptr<WeightsWriter> weights;
  std::unique_ptr<WeightsWriter> outer_state;

  void append(const MergedSlice& slice) const;
  void publish() const;
};

/// A request whose files agree, cut into slices that fit a CPU's cache. Every process arrives at the same
/// ones.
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

  /// Reads headers only. The request's paths start from `base`.
  MergePlan(MergeRequest request, fs::path base);

  [[nodiscard]] const std::vector<Slice>& slices() const { return slices_; }
  /// The inputs in their order, then the start weights and the outer state if there are any.
  [[nodiscard]] std::vector<MergeSource>& sources() { return sources_; }
  [[nodiscard]] MergeSummary summary(double squared_drift) const;
  [[nodiscard]] int64_t velocity_bytes(const Slice& slice) const;

  /// Shows `on_read` each source's bytes in turn, also where there are none. The result lies in `room`.
  MergedSlice merge(const Slice& slice, Workspace& room, const OnRead& on_read) const;
  [[nodiscard]] MergeOutput begin_output() const;

 private:
  void cut_into_slices();
  void add_inputs();
  void add_outer_step();
  void add_source(const TensorFile& file, MergeSource::Role role, double weight,
                  std::vector<int64_t> offsets);

  MergeRequest request_;
  fs::path base_;
  TensorFile first_;
  int64_t most_open_files_;
  std::vector<TensorEntry> tensors_;
  std::vector<MergeRule> rules_;  ///< By tensor.
  std::vector<Slice> slices_;
  std::vector<MergeSource> sources_;
  MergeSource::Offsets last_offsets_;
  std::optional<OuterState> outer_state_;
  OuterStep step_;
};

}  // namespace shardtrain
