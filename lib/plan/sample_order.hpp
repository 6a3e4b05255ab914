#pragma once

#include <vector>

#include "lib/plan/stream.hpp"

namespace shardtrain {

/// Returns the buffer that holds a position in a stream of `size` samples. Buffers have nearly equal sizes,
/// because a short last buffer would mix its samples poorly.
Range buffer_holding(int64_t size, int64_t capacity, int64_t position);

/// Maps each position of a stream to a sample: the shard's blocks, shuffled a buffer at a time.
class SampleOrder {
 public:
  SampleOrder(const Setup& setup, const Stream& stream);

  [[nodiscard]] std::vector<int64_t> samples(Range positions) const;

 private:
  [[nodiscard]] std::vector<int64_t> shuffled(Range buffer) const;

  Stream stream_;
  int64_t seed_;
  int64_t capacity_;  ///< A buffer holds at most this many samples.
  bool shuffles_;
  std::vector<Range> runs_;
  std::vector<int64_t> run_ends_;  ///< Each run ends at this position of the stream.
};

}  // namespace shardtrain
