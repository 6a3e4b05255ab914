#pragma once

#include <optional>
#include <set>
#include <vector>

#include "averager/dense/outer_state.hpp"
#include "lib/base/range.hpp"
#include "worker/device/tensor_io.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

/// The averager's merge as an allreduce. Each rank gets one slice of every rank's tensors, merges it in shard
/// order with the averager's own code, and shares the outcome. So the bits are those of a merge of files.
class RankMerge {
 public:
  /// Merges into `tensors`, of which `buffers` take no outer step.
  RankMerge(ProcessGroup& group, NamedTensors tensors, std::set<std::string> buffers);

  /// From now on merges take the outer step, first from the tensors as they are now.
  void begin_outer_steps(const fs::path& outer_state, const MergeConfig& config);
  /// `samples` has each rank's weight. Returns the squared drift within this rank's slice.
  double merge(const std::vector<int64_t>& samples);
  /// All ranks call it, and rank 0 writes.
  void save_outer_state(const fs::path& path);

 private:
  /// Some consecutive elements of a tensor, within this rank's slice.
  struct Piece {
    TensorEntry tensor;
    MergeRule rule;
    Range elements;
    Range bytes;  ///< Within the slice.
    std::vector<std::byte> velocity;
  };

  void add_pieces(const TensorEntry& tensor, MergeRule rule, int64_t offset);
  void pack();
  [[nodiscard]] std::span<std::byte> slice(const LentBuffer<std::byte>& slices, int rank) const;

  ProcessGroup* group_;
  NamedTensors tensors_;
  std::vector<at::Tensor> packed_;  ///< Views of whole_.
  std::vector<TensorEntry> parameters_;
  int64_t slice_bytes_ = 0;
  std::vector<Piece> pieces_;
  LentBuffer<std::byte> whole_;
  LentBuffer<std::byte> dealt_;

  std::optional<OuterState> outer_state_;
  OuterConfig outer_;
  std::vector<std::byte> start_;  ///< This rank's slice after the last merge.
};

}  // namespace shardtrain
