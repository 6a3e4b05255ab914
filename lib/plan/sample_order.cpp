#include "lib/plan/sample_order.hpp"

#include <algorithm>

#include "lib/plan/random.hpp"
#include "lib/plan/setup.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {

Range buffer_holding(int64_t size, int64_t capacity, int64_t position) {
  return even_part_holding(size, divide_up(size, capacity), position);
}

SampleOrder::SampleOrder(const Setup& setup, const Stream& stream)
    : stream_(stream),
      seed_(setup.config.train.seed),
      capacity_(buffer_samples(setup.index(stream.split), setup.config.data)),
      shuffles_(setup.config.data.shuffle && stream.split == Split::train) {
  DataConfig data = setup.config.data;
  data.shuffle = shuffles_;
  runs_ = deal_blocks(setup.index(stream.split), data, seed_, stream.epoch, stream.shards, stream.shard);
  int64_t end = 0;
  for (const Range& run : runs_) run_ends_.push_back(end += run.size());
}

std::vector<int64_t> SampleOrder::samples(Range positions) const {
  std::vector<int64_t> numbers;
  numbers.reserve(positions.size());
  for (int64_t position = positions.first; position < positions.last;) {
    const Range buffer = buffer_holding(run_ends_.back(), capacity_, position);
    const std::vector<int64_t> order = shuffled(buffer);
    for (; position < std::min(buffer.last, positions.last); ++position)
      numbers.push_back(order[position - buffer.first]);
  }
  return numbers;
}

std::vector<int64_t> SampleOrder::shuffled(Range buffer) const {
  std::vector<int64_t> numbers;
  numbers.reserve(buffer.size());
  auto run = std::ranges::upper_bound(run_ends_, buffer.first) - run_ends_.begin();
  for (int64_t position = buffer.first; position < buffer.last; ++position) {
    if (position == run_ends_[run]) ++run;
    numbers.push_back(runs_[run].last - (run_ends_[run] - position));
  }
  if (shuffles_) {
    Random(seed_, RandomUse::buffer_order, {stream_.epoch, stream_.shard, buffer.first}).shuffle(numbers);
  }
  return numbers;
}

}  // namespace shardtrain
