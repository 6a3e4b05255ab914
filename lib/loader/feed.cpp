#include "lib/loader/feed.hpp"

#include "lib/base/clock.hpp"

namespace shardtrain {
namespace {

void throw_unless_extreme(const ValueFault& fault) {
  if (fault.kind == ValueFault::Kind::label) throw InputError("{}", fault.message);
  if (fault.kind == ValueFault::Kind::non_finite) throw NonFiniteDataError("{}", fault.message);
}

}  // namespace

Feed::Feed(const Setup& setup)
    : setup_(&setup),
      planner_(setup),
      train_reader_(setup, Split::train),
      valid_reader_(setup, Split::valid),
      room_to_keep_(kept_validation_bytes(setup)),
      prefetcher_(std::bind_front(&Feed::load, this), setup.config.data.prefetch > 0) {}

void Feed::begin(const SampleRange& task, const std::vector<SampleRange>& upcoming) {
  current_.reset();
  rest_ = task;
  upcoming_ = upcoming;
  waited_seconds_ = 0;
  extreme_.reset();
  if (!setup_->config.data.is_null) replan();
}

std::vector<std::byte*> Feed::next(int64_t count, const std::function<void()>& while_waiting) {
  if (setup_->config.data.is_null) return repeat(count);
  std::vector<std::byte*> columns(setup_->index(rest_.stream.split).columns.size());
  joined_.resize(columns.size());
  for (std::vector<std::byte>& joined : joined_) joined.clear();
  for (int64_t missing = count; missing > 0;) {
    const auto& [range, samples] = current(while_waiting);
    const int64_t taken = std::min(missing, range.positions.last - rest_.positions.first);
    note_faults(range, samples, taken);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      columns[i] = samples.at(i, rest_.positions.first - range.positions.first);
      if (taken == count) continue;
      joined_[i].insert(joined_[i].end(), columns[i], columns[i] + taken * samples.sample_bytes(i));
      columns[i] = joined_[i].data();
    }
    rest_.positions.first += taken;
    missing -= taken;
  }
  return columns;
}

/// Repeats real samples, because synthetic ones might not suit the model or the loss, or compute faster.
std::vector<std::byte*> Feed::repeat(int64_t count) {
  constexpr int64_t bytes = 16 << 20;
  const Split split = rest_.stream.split;
  const DataIndex& index = setup_->index(split);
  const int64_t size =
      std::min(index.samples(), std::max(setup_->config.train.batch_size + 1, bytes / index.sample_bytes()));
  if (!repeated_.contains(split)) {
    const Stopwatch waited;
    const SampleBuffer samples = read({{.split = split}, {0, size}}, {});
    for (const auto& [slot, fault] : samples.faults()) throw_unless_extreme(fault);
    repeated_.emplace(split, samples);
    waited_seconds_ += waited.seconds();
  }
  std::vector<std::byte*> columns(index.columns.size());
  for (std::size_t i = 0; i < columns.size(); ++i)
    columns[i] = repeated_.at(split).at(i, rest_.positions.first % (size - count + 1));
  rest_.positions.first += count;
  return columns;
}

void Feed::note_faults(const SampleRange& piece, const SampleBuffer& samples, int64_t count) {
  const int64_t first = rest_.positions.first - piece.positions.first;
  const auto& faults = samples.faults();
  for (const auto& [slot, fault] :
       std::ranges::subrange(faults.lower_bound(first), faults.lower_bound(first + count))) {
    throw_unless_extreme(fault);
    if (!extreme_) extreme_ = {piece.positions.first + slot, fault.message};
  }
}

void Feed::end() {
  release_if_used_up();
  current_.reset();
}

void Feed::replan() {
  prefetcher_.expect(planner_.plan(rest_, upcoming_, prefetcher_.expected()));
  pieces_since_plan_ = 0;
}

void Feed::release_if_used_up() {
  if (!current_ || current_->first.positions.contains(rest_.positions.first)) return;
  current_.reset();
  prefetcher_.pop();
  ++pieces_since_plan_;
}

const std::pair<SampleRange, SampleBuffer>& Feed::current(const std::function<void()>& while_waiting) {
  release_if_used_up();
  if (!current_) {
    if (pieces_since_plan_ >= most_planned_pieces / 2) replan();
    const Stopwatch waited;
    current_ = prefetcher_.front(while_waiting);
    waited_seconds_ += waited.seconds();
  }
  return *current_;
}

SampleBuffer Feed::load(const SampleRange& range, const std::stop_token& stop) {
  const auto kept = std::ranges::find(kept_, range, &std::pair<SampleRange, SampleBuffer>::first);
  if (kept != kept_.end()) return kept->second;
  SampleBuffer samples = read(range, stop);
  const int64_t bytes = range.positions.size() * setup_->valid.sample_bytes();
  if (range.stream.split == Split::valid && bytes <= room_to_keep_ && !stop.stop_requested()) {
    kept_.emplace_back(range, samples);
    room_to_keep_ -= bytes;
  }
  return samples;
}

SampleBuffer Feed::read(const SampleRange& range, const std::stop_token& stop) {
  constexpr std::size_t most_orders = 4 * most_upcoming;
  std::erase_if(orders_, [&](const auto& entry) { return entry.first.epoch + 1 < range.stream.epoch; });
  if (orders_.size() >= most_orders) orders_.clear();
  const SampleOrder& order = orders_.try_emplace(range.stream, *setup_, range.stream).first->second;
  return (range.stream.split == Split::train ? train_reader_ : valid_reader_)
      .read(order.samples(range.positions), stop);
}

}  // namespace shardtrain
