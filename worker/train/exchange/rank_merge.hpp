#pragma once

#include <optional>
#include <set>
#include <vector>

#include "averager/dense/outer_state.hpp"
#include "lib/base/range.hpp"
#include "worker/device/tensor_io.hpp"
#include "worker/serve/process_group.hpp"

namespace shardtrain {

/// Performs the averager's merge as an allreduce. Each rank merges one slice of all ranks' tensors, in shard
/// order and with the averager's code, and shares it. So the result equals a merge of files bit for bit.
class RankMerge {
 public:
  /// Merges into `tensors`, of which `buffers` take no outer step.
  RankMerge(ProcessGroup& group, NamedTensors tensors, std::set<std::string> buffers);

  /// Makes later merges take the outer step. The first step starts from the tensors' current values.
  void begin_outer_steps(const fs::path& outer_state, const MergeConfig& config);
  /// `samples` has each rank's weight. Returns the squared drift within this rank's slice.
  double merge(const std::vector<int64_t>& samples);
  /// All ranks must call this, and rank 0 writes the file.
  void save_outer_state(const fs::path& path);

 private:
  /// Some consecutive elements of a tensor, within this rank's slice.
  struct Piece {
    TensorEntry tensor;
    MergeRule rule;
    Range elements;
    Range bytes;  ///< The range counts from the start of the slice.
    std::vector<std::byte> velocity;
  };

  void add_pieces(const TensorEntry& tensor, MergeRule rule, int64_t offset);
  void pack();
  [[nodiscard]] std::span<std::byte> slice(const LentBuffer<std::byte>& slices, int rank) const;

  ProcessGroup* group_;
  NamedTensors tensors_;
  std::vector<at::Tensor> packed_;  ///< These tensors are views of whole_.
  std::vector<TensorEntry> parameters_;
  int64_t slice_bytes_ = 0;
  std::vector<Piece> pieces_;
  LentBuffer<std::byte> whole_;
  LentBuffer<std::byte> dealt_;

  std::optional<OuterState> outer_state_;
  OuterConfig outer_;
  std::vector<std::byte> start_;  ///< This holds this rank's slice as of the last merge.
};

}  // namespace shardtrain
