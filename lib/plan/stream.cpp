#include "lib/plan/stream.hpp"

#include "lib/plan/setup.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {

int64_t Stream::size(const Setup& setup) const {
  const TrainConfig& train = setup.config.train;
  const int64_t samples = setup.index(split).samples();
  if (split == Split::train && train.steps_per_epoch) return *train.steps_per_epoch * train.batch_size;
  if (split == Split::train && train.batch_multiple) {
    const int64_t unit = *train.batch_multiple * train.batch_size;
    return samples / shards / unit * unit;
  }
  return even_part(samples, shards, shard).size();
}

Range SampleRange::steps(const Setup& setup) const {
  const int64_t batch_size = setup.config.train.batch_size;
  return {positions.first / batch_size, Batches(positions.last, batch_size).count()};
}

SampleRange SampleRange::of_shard(const Setup& setup, int shard) const {
  Stream other = stream;
  other.shard = shard;
  const Batches batches(other.size(setup), setup.config.train.batch_size);
  return {other, {batches.start(steps(setup).first), batches.start(steps(setup).last)}};
}

}  // namespace shardtrain
