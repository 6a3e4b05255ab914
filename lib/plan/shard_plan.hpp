#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/range.hpp"
#include "lib/config/data_config.hpp"
#include "lib/plan/data_index.hpp"

// These functions decide which samples a shard gets in an epoch. Every process computes the same plan.
namespace shardtrain {

/// A shard's batches. The last may be short; a leftover of one sample joins the batch before it.
class Batches {
 public:
  Batches(int64_t samples, int64_t batch_size) : samples_(samples), batch_size_(batch_size) {}

  [[nodiscard]] int64_t count() const;
  /// Returns the position where batch `step` starts, or the end of the shard if `step` is count() or more.
  [[nodiscard]] int64_t start(int64_t step) const { return step < count() ? step * batch_size_ : samples_; }
  [[nodiscard]] int64_t size(int64_t step) const { return start(step + 1) - start(step); }

 private:
  int64_t samples_;
  int64_t batch_size_;
};

/// Returns the most samples that are shuffled together.
int64_t buffer_samples(const DataIndex& index, const DataConfig& data);

/// Returns the most samples in one block, which is the unit in which files are dealt to shards.
int64_t largest_block(const DataIndex& index, const DataConfig& data, int shards);

/// Returns the runs of samples that a shard trains on in an epoch, in the order that they enter its buffers.
std::vector<Range> deal_blocks(const DataIndex& index, const DataConfig& data, int64_t seed, int epoch,
                               int shards, int shard);

}  // namespace shardtrain
