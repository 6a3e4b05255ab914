#include "common/data_index.hpp"

#include "common/random.hpp"
#include "common/shard_plan.hpp"

namespace shardtrain {
namespace {

int64_t drawn_from(int64_t part, const Holdout& holdout, int64_t stored_samples) {
  const Range rows = even_part(stored_samples, holdout.drawn, part);
  return rows.first +
         static_cast<int64_t>(Random(holdout.seed, RandomUse::holdout, {part}).next() % rows.size());
}

}  // namespace

int64_t DataIndex::stored_number(int64_t sample) const {
  if (!holdout) return sample;
  if (holdout->takes_drawn) return drawn_from(sample, *holdout, stored_samples());
  // Each part has one sample fewer, so what is left is cut into even parts too.
  const int64_t part = even_part_number(stored_samples() - holdout->drawn, holdout->drawn, sample);
  return sample + part + (sample + part >= drawn_from(part, *holdout, stored_samples()) ? 1 : 0);
}

int64_t DataIndex::samples_before(int64_t stored_number) const {
  if (!holdout) return stored_number;
  int64_t drawn = holdout->drawn;
  if (stored_number < stored_samples()) {
    drawn = even_part_number(stored_samples(), holdout->drawn, stored_number);
    if (drawn_from(drawn, *holdout, stored_samples()) < stored_number) ++drawn;
  }
  return holdout->takes_drawn ? drawn : stored_number - drawn;
}

int64_t DataIndex::sample_bytes() const {
  int64_t bytes = 0;
  for (const StoredColumn& column : columns) bytes += column.sample_bytes();
  return std::max<int64_t>(bytes, 1);
}

}  // namespace shardtrain
