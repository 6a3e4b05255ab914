#include "lib/loader/read_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "lib/base/text.hpp"
#include "lib/plan/sample_order.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {
namespace {

using Piece = Prefetcher::Piece;

const Piece* find_piece(const std::vector<Piece>& pieces, const Stream& stream, int64_t position) {
  const auto found = std::ranges::find_if(pieces, [&](const Piece& piece) {
    return piece.range.stream == stream && piece.range.positions.contains(position);
  });
  return found == pieces.end() ? nullptr : &*found;
}

}  // namespace

class ReadPlanner::PlanBuilder {
 public:
  /// If `frees_used` is set, a known training piece drops its samples before the range to be covered.
  PlanBuilder(const ReadPlanner& planner, const std::vector<Piece>& known, bool frees_used)
      : planner_(&planner), known_(&known), frees_used_(frees_used) {}

  /// Adds pieces until the range is covered. A new piece extends for `reach` samples, even past the range.
  void cover(const SampleRange& range, int64_t reach) {
    const Stream& stream = range.stream;
    for (int64_t position = range.positions.first;
         position < range.positions.last && pieces_.size() < most_planned_pieces;) {
      const Piece* planned = find_piece(pieces_, stream, position);
      if (planned == nullptr) {
        const Range positions = cut(range, position, reach);
        planned =
            &pieces_.emplace_back(SampleRange{stream, positions},
                                  positions.size() * planner_->setup_->index(stream.split).sample_bytes());
      }
      position = planned->range.positions.last;
    }
  }

  std::vector<Piece> take() { return std::move(pieces_); }

 private:
  [[nodiscard]] Range cut(const SampleRange& range, int64_t position, int64_t reach) const {
    if (const Piece* known = find_piece(*known_, range.stream, position)) {
      const auto [first, last] = known->range.positions;
      // Validation samples may be kept for the next epoch.
      return {frees_used_ && range.stream.split == Split::train ? position : first, last};
    }
    const int64_t buffer_end = planner_->buffer_at(range.stream, position).last;
    return {position, std::min(buffer_end, std::max(range.positions.last, position + reach))};
  }

  const ReadPlanner* planner_;
  const std::vector<Piece>* known_;
  bool frees_used_;
  std::vector<Piece> pieces_;
};

ReadPlanner::ReadPlanner(const Setup& setup)
    : setup_(&setup),
      train_capacity_(buffer_samples(setup.train, setup.config.data)),
      valid_capacity_(setup.valid.files.empty() ? 0 : buffer_samples(setup.valid, setup.config.data)) {}

Range ReadPlanner::buffer_at(const Stream& stream, int64_t position) const {
  return buffer_holding(stream.size(*setup_),
                        stream.split == Split::train ? train_capacity_ : valid_capacity_, position);
}

int64_t ReadPlanner::bytes_for_turns(int64_t shards) const {
  const int64_t most_bytes = setup_->spare_bytes;
  const MergeConfig& merge = setup_->config.merge;
  if (merge.uses_mpi() || !(merge.every || merge.warmup)) return 0;
  return std::min(most_bytes,
                  (shards - 1) * std::min(most_bytes, buffer_size() * setup_->train.sample_bytes()));
}

int64_t ReadPlanner::budget(int64_t shards) const {
  return (setup_->config.data.prefetch + 1) * train_capacity_ * setup_->train.sample_bytes() +
         bytes_for_turns(shards);
}

/// Returns a piece's length: a whole buffer if possible, as any part of a buffer spans all of its chunks.
int64_t ReadPlanner::reach_for(int64_t shards) const {
  const int64_t samples = budget(shards) / setup_->train.sample_bytes();
  return samples >= shards * buffer_size() ? train_capacity_
                                           : samples / (setup_->config.data.prefetch + shards);
}

Prefetcher::Plan ReadPlanner::plan(const SampleRange& task, const std::vector<SampleRange>& upcoming,
                                   const Prefetcher::Plan& known) const {
  if (task.positions.size() == 0) return known;  // this rank has nothing to read

  std::set<int> shards{task.stream.shard};
  for (const SampleRange& range : upcoming) shards.insert(range.stream.shard);
  const int64_t reach = reach_for(std::ssize(shards));

  // A task that is taken over in the middle of a buffer, or that has no next task on this worker, reads only
  // its own samples.
  const bool opens_buffer = buffer_at(task.stream, task.positions.first).first == task.positions.first;
  const bool is_known = std::ranges::any_of(
      known.pieces, [&](const Piece& piece) { return piece.range.stream == task.stream; });
  // Shards that take turns all need their next buffers in the same round, so their used samples must be freed
  // to make room.
  PlanBuilder builder(*this, known.pieces, /*frees_used=*/shards.size() > 1);
  builder.cover(task, !upcoming.empty() && (opens_buffer || is_known) ? reach : 0);
  for (const SampleRange& range : upcoming) builder.cover(range, reach);
  look_past(task, upcoming, reach, builder);
  return {builder.take(), budget(std::ssize(shards))};
}

/// Plans beyond the upcoming tasks, which can be far shorter than reading a buffer. The order is the same
/// whichever shard's turn it is; otherwise pieces would drop out of the budget and be read again.
void ReadPlanner::look_past(const SampleRange& task, const std::vector<SampleRange>& upcoming, int64_t reach,
                            PlanBuilder& builder) const {
  std::map<int, SampleRange> latest;  // the key is the shard
  for (const SampleRange& range : upcoming) {
    if (range.stream.split == Split::train) latest[range.stream.shard] = range;
  }
  const int prefetch = setup_->config.data.prefetch;
  for (int depth = 1; depth <= prefetch; ++depth) {
    for (const auto& [shard, range] : latest) {
      const int64_t end = range.positions.last;
      builder.cover({range.stream, {end, std::min(range.stream.size(*setup_), end + depth * reach)}}, reach);
    }
  }

  std::erase_if(latest, [&](const auto& entry) {
    const auto& [stream, positions] = entry.second;
    return stream.epoch != task.stream.epoch || positions.last + prefetch * reach <= stream.size(*setup_);
  });
  for (const auto& [shard, range] : latest) {
    const Stream validation{Split::valid, 0, range.stream.shards, shard};
    builder.cover({validation, {0, validation.size(*setup_)}}, reach);
  }
  for (const auto& [shard, range] : latest) {
    if (Stream next = range.stream; ++next.epoch < setup_->config.train.epochs)
      builder.cover({next, {0, 1}}, reach);
  }
}

/// A validation fraction shares chunks with the training samples, so reading it decodes those chunks again.
int64_t kept_validation_bytes(const Setup& setup) {
  const int64_t most_bytes = setup.spare_bytes / 4;
  return setup.valid.holdout ? std::min(most_bytes, setup.valid.samples() * setup.valid.sample_bytes()) : 0;
}

int64_t buffer_budget(const Setup& setup) {
  return ReadPlanner(setup).budget(setup.config.train.shards) + kept_validation_bytes(setup);
}

double needed_buffer_bytes(const Setup& setup) {
  const TrainConfig& train = setup.config.train;
  const int64_t shard = Stream{.shards = train.shards}.size(setup);
  const int64_t samples = std::min((setup.config.data.prefetch + 1) * ReadPlanner(setup).buffer_size(),
                                   shard * std::min(train.epochs, 2));
  return static_cast<double>(samples) * static_cast<double>(setup.train.sample_bytes());
}

void require_room_for_buffers(const Setup& setup, double memory, std::string_view whose) {
  const double bytes = needed_buffer_bytes(setup);
  if (bytes <= memory) return;
  throw InputError(
      "a worker's buffers of {} take {}, but {} has {}; lower data.buffer_samples or data.prefetch",
      counted(ReadPlanner(setup).buffer_size(), "sample"), describe_bytes(bytes), whose,
      describe_bytes(memory));
}

}  // namespace shardtrain
