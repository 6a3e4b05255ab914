#pragma once

#include <vector>

#include "lib/plan/stream.hpp"

namespace shardtrain {

/// The buffer that holds a position of a stream of `size` samples. Buffers are of even size, as a short last
/// one would mix little.
Range buffer_holding(int64_t size, int64_t capacity, int64_t position);

/// Which sample is at each position of a stream: the shard's blocks, shuffled a buffer at a time.
class SampleOrder {
 public:
  SampleOrder(const Setup& setup, const Stream& stream);

  [[nodiscard]] std::vector<int64_t> samples(Range positions) const;

 private:
  [[nodiscard]] std::vector<int64_t> shuffled(Range buffer) const;

  Stream stream_;
  int64_t seed_;
  int64_t capacity_;  ///< Of a buffer.
  bool shuffles_;
  std::vector<Range> runs_;
  std::vector<int64_t> run_ends_;  ///< As positions.
};

}  // namespace shardtrain
