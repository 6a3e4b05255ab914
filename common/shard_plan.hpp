#pragma once

#include <cstdint>
#include <vector>

#include "common/data_index.hpp"

// Which samples a shard gets in an epoch. Pure arithmetic: every process works out the same plan.
namespace shardtrain {

/// From `first` up to, but without, `last`.
struct Range {
  int64_t first = 0;
  int64_t last = 0;

  [[nodiscard]] int64_t size() const { return last - first; }
  [[nodiscard]] bool contains(int64_t value) const { return first <= value && value < last; }
  auto operator<=>(const Range&) const = default;
};

/// Part `part` of `total` things cut into `parts`. Sizes differ by at most one, the larger ones first.
Range even_part(int64_t total, int64_t parts, int64_t part);
/// The part of that cut which holds `position`.
int64_t even_part_number(int64_t total, int64_t parts, int64_t position);
Range even_part_holding(int64_t total, int64_t parts, int64_t position);

/// A shard's batches. The last may be short; a leftover of one sample joins the batch before it.
class Batches {
 public:
  Batches(int64_t samples, int64_t batch_size) : samples_(samples), batch_size_(batch_size) {}

  [[nodiscard]] int64_t count() const;
  /// Where batch `step` starts; from count() on, the end of the shard.
  [[nodiscard]] int64_t start(int64_t step) const { return step < count() ? step * batch_size_ : samples_; }
  [[nodiscard]] int64_t size(int64_t step) const { return start(step + 1) - start(step); }

 private:
  int64_t samples_;
  int64_t batch_size_;
};

/// The most samples that are shuffled together.
int64_t buffer_samples(const DataIndex& index, const DataConfig& data);

/// The most samples that a block of a file holds when shards are dealt.
int64_t largest_block(const DataIndex& index, const DataConfig& data, int shards);

/// The runs of samples that a shard trains on in an epoch, in the order in which they enter its buffers.
std::vector<Range> deal_blocks(const DataIndex& index, const DataConfig& data, int64_t seed, int epoch,
                               int shards, int shard);

}  // namespace shardtrain
