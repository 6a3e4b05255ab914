#include "lib/loader/prefetcher.hpp"

#include <algorithm>

namespace shardtrain {

bool Prefetcher::Slot::ends_with(const SampleRange& range) const {
  const auto& [stream, positions] = piece.range;
  return stream == range.stream && positions.last == range.positions.last &&
         positions.first <= range.positions.first;
}

void Prefetcher::Slot::shorten_to(const Piece& end) {
  if (samples && end.range != piece.range)
    samples->release_before(end.range.positions.first - loaded.positions.first);
  piece = end;
}

Prefetcher::Prefetcher(Load load, bool reads_ahead) : load_(std::move(load)) {
  if (reads_ahead) reader_ = std::jthread([this](const std::stop_token& stop) { read_ahead(stop); });
}

Prefetcher::~Prefetcher() { expect({}); }

void Prefetcher::expect(const Plan& plan) {
  const std::scoped_lock lock(mutex_);
  const std::vector<Piece>& pieces = plan.pieces;
  budget_bytes_ = plan.budget_bytes;
  std::deque<std::shared_ptr<Slot>> before = std::exchange(queue_, {});
  for (const Piece& piece : pieces) queue_.push_back(std::make_shared<Slot>(piece));

  // Pieces beyond the budget are dropped, because they are needed last.
  const std::size_t kept = affordable();
  for (std::size_t i = 0; i < kept; ++i) {
    const auto same = std::ranges::find_if(
        before, [&](const auto& slot) { return slot && !slot->failure && slot->ends_with(pieces[i].range); });
    if (same == before.end()) continue;
    queue_[i] = std::exchange(*same, nullptr);
    queue_[i]->shorten_to(pieces[i]);
  }
  for (const auto& slot : before) {
    if (slot) slot->unwanted.request_stop();
  }
  before.clear();
  changed_.notify_all();
}

Prefetcher::Plan Prefetcher::expected() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Piece> pieces;
  pieces.reserve(queue_.size());
  for (const auto& slot : queue_) pieces.push_back(slot->piece);
  return {pieces, budget_bytes_};
}

std::pair<SampleRange, SampleBuffer> Prefetcher::front(const std::function<void()>& while_waiting) {
  std::unique_lock lock(mutex_);
  Slot& slot = *queue_.at(0);
  if (!reader_.joinable() && !slot.is_done()) fill(slot, lock);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), [&] { return slot.is_done(); })) {
    lock.unlock();
    while_waiting();
    lock.lock();
  }
  if (slot.samples) return {slot.loaded, *slot.samples};
  changed_.notify_all();
  std::rethrow_exception(std::exchange(slot.failure, nullptr));
}

void Prefetcher::pop() {
  const std::scoped_lock lock(mutex_);
  queue_.pop_front();
  changed_.notify_all();
}

std::size_t Prefetcher::affordable() const {
  std::size_t count = 0;
  for (int64_t bytes = 0; count < queue_.size(); ++count) {
    bytes += queue_[count]->piece.bytes;
    if (count > 0 && bytes > budget_bytes_) break;
  }
  return count;
}

std::shared_ptr<Prefetcher::Slot> Prefetcher::next_to_load() const {
  const std::size_t count = affordable();
  for (std::size_t i = 0; i < count; ++i) {
    if (!queue_[i]->is_done()) return queue_[i];
  }
  return nullptr;
}

void Prefetcher::fill(Slot& slot, std::unique_lock<std::mutex>& lock) {
  std::optional<SampleBuffer> samples;
  std::exception_ptr failure;
  lock.unlock();
  try {
    samples = load_(slot.loaded, slot.unwanted.get_token());
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  slot.samples = std::move(samples);
  slot.failure = std::move(failure);
  changed_.notify_all();
}

void Prefetcher::read_ahead(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return next_to_load() != nullptr; })) {
    const std::shared_ptr<Slot> slot = next_to_load();
    fill(*slot, lock);
  }
}

}  // namespace shardtrain
