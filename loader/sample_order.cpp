#include "loader/sample_order.hpp"

#include <algorithm>

#include "common/random.hpp"

namespace shardtrain {

int64_t buffer_capacity(const Setup& setup, Split split) {
  return buffer_samples(setup.index(split), setup.config.data);
}

Range buffer_holding(const Setup& setup, const Stream& stream, int64_t position) {
  const int64_t size = stream.size(setup);
  return even_part_holding(size, divide_up(size, buffer_capacity(setup, stream.split)), position);
}

SampleOrder::SampleOrder(const Setup& setup, const Stream& stream)
    : setup_(&setup), stream_(stream), data_(setup.config.data) {
  if (stream.split == Split::valid) data_.shuffle = false;
  runs_ = deal_blocks(setup.index(stream.split), data_, setup.config.train.seed, stream.epoch, stream.shards,
                      stream.shard);
  int64_t end = 0;
  for (const Range& run : runs_) run_ends_.push_back(end += run.size());
}

std::vector<int64_t> SampleOrder::samples(Range positions) const {
  std::vector<int64_t> numbers;
  numbers.reserve(positions.size());
  for (int64_t position = positions.first; position < positions.last;) {
    const Range buffer = buffer_holding(*setup_, stream_, position);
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
  if (data_.shuffle) {
    Random(setup_->config.train.seed, RandomUse::buffer_order, {stream_.epoch, stream_.shard, buffer.first})
        .shuffle(numbers);
  }
  return numbers;
}

}  // namespace shardtrain
