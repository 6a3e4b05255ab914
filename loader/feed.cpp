#include "loader/feed.hpp"

#include "common/clock.hpp"
#include "loader/read_plan.hpp"

namespace shardtrain {

Feed::Feed(const Setup& setup)
    : setup_(&setup),
      train_reader_(setup, Split::train),
      valid_reader_(setup, Split::valid),
      prefetcher_(std::bind_front(&Feed::load, this), buffer_budget(setup), setup.config.data.prefetch > 0) {}

void Feed::begin(const Stretch& task, const std::vector<Stretch>& upcoming) {
  current_.reset();
  rest_ = task;
  upcoming_ = upcoming;
  waited_seconds_ = 0;
  extreme_.reset();
  replan();
}

std::vector<std::byte*> Feed::next(int64_t count, const std::function<void()>& while_waiting) {
  std::vector<std::byte*> columns(setup_->index(rest_.stream.split).columns.size());
  joined_.resize(columns.size());
  for (std::vector<std::byte>& joined : joined_) joined.clear();
  for (int64_t missing = count; missing > 0;) {
    const auto& [stretch, samples] = current(while_waiting);
    const int64_t taken = std::min(missing, stretch.positions.last - rest_.positions.first);
    take_faults(stretch, samples, taken);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      columns[i] = samples.at(i, rest_.positions.first - stretch.positions.first);
      if (taken == count) continue;
      joined_[i].insert(joined_[i].end(), columns[i], columns[i] + taken * samples.sample_bytes(i));
      columns[i] = joined_[i].data();
    }
    rest_.positions.first += taken;
    missing -= taken;
  }
  return columns;
}

void Feed::take_faults(const Stretch& piece, const SampleBuffer& samples, int64_t count) {
  const int64_t first = rest_.positions.first - piece.positions.first;
  const auto& faults = samples.faults();
  for (const auto& [slot, fault] :
       std::ranges::subrange(faults.lower_bound(first), faults.lower_bound(first + count))) {
    if (fault.kind == ValueFault::Kind::label) throw InputError("{}", fault.message);
    if (fault.kind == ValueFault::Kind::non_finite) throw NonFiniteDataError("{}", fault.message);
    if (!extreme_) extreme_ = {piece.positions.first + slot, fault.message};
  }
}

void Feed::end() {
  release_if_used_up();
  current_.reset();
}

void Feed::replan() {
  prefetcher_.expect(plan_reads(*setup_, rest_, upcoming_, prefetcher_.expected()));
  pieces_since_plan_ = 0;
}

void Feed::release_if_used_up() {
  if (!current_ || current_->first.positions.contains(rest_.positions.first)) return;
  current_.reset();
  prefetcher_.pop();
  ++pieces_since_plan_;
}

const std::pair<Stretch, SampleBuffer>& Feed::current(const std::function<void()>& while_waiting) {
  release_if_used_up();
  if (!current_) {
    if (pieces_since_plan_ >= most_planned_pieces / 2) replan();
    const Stopwatch waited;
    current_ = prefetcher_.front(while_waiting);
    waited_seconds_ += waited.seconds();
  }
  return *current_;
}

SampleBuffer Feed::load(const Stretch& stretch, const std::stop_token& stop) {
  constexpr std::size_t most_orders = 32;
  if (orders_.size() >= most_orders) orders_.clear();
  const SampleOrder& order = orders_.try_emplace(stretch.stream, *setup_, stretch.stream).first->second;
  return (stretch.stream.split == Split::train ? train_reader_ : valid_reader_)
      .read(order.samples(stretch.positions), stop);
}

}  // namespace shardtrain
