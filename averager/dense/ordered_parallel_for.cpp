#include "averager/dense/ordered_parallel_for.hpp"

#include <atomic>
#include <thread>

namespace shardtrain {

void OrderedParallelFor::run(int64_t items, const std::function<void(int, int64_t)>& work) {
  std::atomic<int64_t> next_item = 0;
  const auto run_items = [&](int thread) {
    try {
      for (int64_t item = next_item++; item < items; item = next_item++) work(thread, item);
    } catch (...) {
      next_item = items;
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      changed_.notify_all();
    }
  };
  {
    std::vector<std::jthread> others;
    try {
      for (int thread = 1; thread < threads_; ++thread) others.emplace_back(run_items, thread);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a login node may allow no more
    }
    run_items(0);
  }
  if (failure_) std::rethrow_exception(failure_);
}

void OrderedParallelFor::pass(std::size_t station, int64_t item, const std::function<void()>& action) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return next_at_[station] == item || failure_; });
  if (failure_) std::rethrow_exception(failure_);
  lock.unlock();
  action();
  lock.lock();
  ++next_at_[station];
  changed_.notify_all();
}

}  // namespace shardtrain
