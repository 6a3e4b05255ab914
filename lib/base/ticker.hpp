#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "lib/base/clock.hpp"

namespace shardtrain {

/// Calls `tick`, which must not throw, at an interval from a thread of its own until destroyed.
class Ticker {
 public:
  Ticker(Seconds interval, std::function<void()> tick)
      : thread_([interval, tick = std::move(tick)](const std::stop_token& stop) {
          std::mutex mutex;
          std::condition_variable_any sleep;
          std::unique_lock lock(mutex);
          while (!sleep.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) tick();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace shardtrain
