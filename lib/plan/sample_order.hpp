#pragma once

#include <optional>
#include <vector>

#include "lib/plan/stream.hpp"

namespace shardtrain {

/// Returns the buffer that holds a position in a stream of `size` samples. Buffers have nearly equal sizes,
/// because a short last buffer would mix its samples poorly.
Range buffer_holding(int64_t size, int64_t capacity, int64_t position);

/// A shard's part of one pass over the data: its blocks, shuffled a buffer at a time. The stream's epoch
/// numbers the pass.
class PassOrder {
 public:
  PassOrder(const Setup& setup, const Stream& stream);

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

/// Maps each position of a stream to a sample. An epoch is one pass, unless train.steps_per_epoch sets its
/// length.
class SampleOrder {
 public:
  /// `setup` must outlive the order.
  SampleOrder(const Setup& setup, const Stream& stream) : setup_(&setup), stream_(stream) {}

  [[nodiscard]] std::vector<int64_t> samples(Range positions) const;

 private:
  const Setup* setup_;
  Stream stream_;
  mutable std::optional<std::pair<Stream, PassOrder>> last_pass_;  ///< Dealing a pass's blocks takes time.
};

}  // namespace shardtrain
