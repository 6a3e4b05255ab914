#include "loader/read_plan.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "loader/sample_order.hpp"

namespace shardtrain {
namespace {

using Piece = Prefetcher::Piece;

class ReadPlan {
 public:
  ReadPlan(const Setup& setup, const std::vector<Piece>& known) : setup_(&setup), known_(&known) {}

  /// Adds pieces until `stretch` is covered. A new piece goes on for `reach` samples, even past the stretch.
  void cover(const Stretch& stretch, int64_t reach) {
    for (int64_t position = stretch.positions.first;
         position < stretch.positions.last && pieces_.size() < most_planned_pieces;) {
      const Piece* planned = find(pieces_, stretch.stream, position);
      if (planned == nullptr) {
        const Piece* known = find(*known_, stretch.stream, position);
        planned = &pieces_.emplace_back(known != nullptr ? *known : cut(stretch, position, reach));
      }
      position = planned->stretch.positions.last;
    }
  }

  std::vector<Piece> take() { return std::move(pieces_); }

 private:
  static const Piece* find(const std::vector<Piece>& pieces, const Stream& stream, int64_t position) {
    const auto found = std::ranges::find_if(pieces, [&](const Piece& piece) {
      return piece.stretch.stream == stream && piece.stretch.positions.contains(position);
    });
    return found == pieces.end() ? nullptr : &*found;
  }

  [[nodiscard]] Piece cut(const Stretch& stretch, int64_t position, int64_t reach) const {
    const int64_t buffer_end = buffer_holding(*setup_, stretch.stream, position).last;
    const Range positions{position, std::min(buffer_end, std::max(stretch.positions.last, position + reach))};
    return {{stretch.stream, positions},
            positions.size() * setup_->index(stretch.stream.split).sample_bytes()};
  }

  const Setup* setup_;
  const std::vector<Piece>* known_;
  std::vector<Piece> pieces_;
};

}  // namespace

int64_t buffer_budget(const Setup& setup) {
  return (setup.config.data.prefetch + 1) * buffer_capacity(setup, Split::train) * setup.train.sample_bytes();
}

void require_room_for_buffers(const Setup& setup, double memory, std::string_view whose) {
  const int64_t shard = Stream{.shards = setup.config.train.shards}.size(setup);
  const int64_t buffer = buffer_holding(setup, {.shards = setup.config.train.shards}, 0).size();
  const int64_t samples =
      std::min((setup.config.data.prefetch + 1) * buffer, shard * std::min(setup.config.train.epochs, 2));
  const double bytes = static_cast<double>(samples) * static_cast<double>(setup.train.sample_bytes());
  if (bytes <= memory) return;
  throw InputError(
      "a worker's buffers of {} take {}, but {} has {}; lower data.buffer_samples or data.prefetch",
      counted(buffer, "sample"), describe_bytes(bytes), whose, describe_bytes(memory));
}

std::vector<Piece> plan_reads(const Setup& setup, const Stretch& task, const std::vector<Stretch>& upcoming,
                              const std::vector<Piece>& known) {
  if (task.positions.size() == 0) return known;  // a rank with nothing to read

  // The shards that take turns on this worker share its budget.
  std::set<int> shards{task.stream.shard};
  for (const Stretch& stretch : upcoming) shards.insert(stretch.stream.shard);
  const int64_t prefetch = setup.config.data.prefetch;
  const int64_t capacity = buffer_capacity(setup, Split::train);
  const int64_t reach = capacity * (prefetch + 1) / (prefetch + std::ssize(shards));

  // A task that is taken over in the middle of a buffer, or has no successor here, reads only its own
  // samples.
  const bool opens_buffer =
      buffer_holding(setup, task.stream, task.positions.first).first == task.positions.first;
  const bool is_known =
      std::ranges::any_of(known, [&](const Piece& piece) { return piece.stretch.stream == task.stream; });
  ReadPlan plan(setup, known);
  plan.cover(task, !upcoming.empty() && (opens_buffer || is_known) ? reach : 0);
  for (const Stretch& stretch : upcoming) plan.cover(stretch, reach);

  // Tasks can be far shorter than a buffer takes to read, so look past the upcoming ones.
  for (const Stretch& stretch : upcoming) {
    if (stretch.stream.split != Split::train) continue;
    const int64_t size = stretch.stream.size(setup);
    const int64_t horizon = stretch.positions.last + prefetch * reach;
    plan.cover({stretch.stream, {stretch.positions.last, std::min(size, horizon)}}, reach);
    Stream next_epoch = stretch.stream;
    if (horizon > size && ++next_epoch.epoch < setup.config.train.epochs &&
        stretch.stream.epoch == task.stream.epoch) {
      plan.cover({next_epoch, {0, 1}}, reach);
    }
  }
  return plan.take();
}

}  // namespace shardtrain
