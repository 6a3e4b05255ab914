#include "lib/plan/sample_order.hpp"

#include <algorithm>

#include "lib/plan/random.hpp"
#include "lib/plan/setup.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {

Range buffer_holding(int64_t size, int64_t capacity, int64_t position) {
  return even_part_holding(size, divide_up(size, capacity), position);
}

PassOrder::PassOrder(const Setup& setup, const Stream& stream)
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

std::vector<int64_t> PassOrder::samples(Range positions) const {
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

std::vector<int64_t> PassOrder::shuffled(Range buffer) const {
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

/// The passes form one endless sequence, from which the shards take samples in turn. So no sample repeats
/// before all have been used, even if the shard count does not divide them.
std::vector<int64_t> SampleOrder::samples(Range positions) const {
  const auto read = [&](const Stream& pass, Range part) {
    if (!last_pass_ || last_pass_->first != pass) last_pass_.emplace(pass, PassOrder(*setup_, pass));
    return last_pass_->second.samples(part);
  };
  const auto& [split, epoch, shards, shard] = stream_;
  if (split == Split::valid || !setup_->config.train.steps_per_epoch) return read(stream_, positions);

  const int64_t total = setup_->train.samples();
  std::vector<int64_t> numbers;
  while (std::ssize(numbers) < positions.size()) {
    const int64_t turn =
        (epoch * stream_.size(*setup_) + positions.first + std::ssize(numbers)) * shards + shard;
    const Stream pass{split, static_cast<int>(turn / total), shards, static_cast<int>(turn % total % shards)};
    const int64_t first = turn % total / shards;
    const int64_t last =
        std::min(even_part(total, shards, pass.shard).size(), first + positions.size() - std::ssize(numbers));
    std::ranges::copy(read(pass, {first, last}), std::back_inserter(numbers));
  }
  return numbers;
}

}  // namespace shardtrain
