#pragma once

#include <vector>

#include "common/task.hpp"

namespace shardtrain {

/// The most samples in one buffer of a split.
int64_t buffer_capacity(const Setup& setup, Split split);

/// The buffer that holds a position of a stream. Buffers are of even size, as a short last one would mix
/// little.
Range buffer_holding(const Setup& setup, const Stream& stream, int64_t position);

/// Which sample is at each position of a stream: the shard's blocks, shuffled a buffer at a time.
class SampleOrder {
 public:
  /// `setup` must outlive this.
  SampleOrder(const Setup& setup, const Stream& stream);

  [[nodiscard]] std::vector<int64_t> samples(Range positions) const;

 private:
  [[nodiscard]] std::vector<int64_t> shuffled(Range buffer) const;

  const Setup* setup_;
  Stream stream_;
  DataConfig data_;
  std::vector<Range> runs_;
  std::vector<int64_t> run_ends_;  ///< As positions.
};

}  // namespace shardtrain
