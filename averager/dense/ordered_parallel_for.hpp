#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

namespace shardtrain {

/// A parallel loop over consecutive items. A step that must run in item order, such as adding to a checksum
/// or a file, is called a station. Every item must pass every station.
class OrderedParallelFor {
 public:
  OrderedParallelFor(int threads, std::size_t stations) : threads_(threads), next_at_(stations) {}

  /// Calls `work` for each item. After a failure, stops all threads and rethrows the first exception.
  void run(int64_t items, const std::function<void(int thread, int64_t item)>& work);
  /// Runs `action` once all earlier items have passed the station.
  void pass(std::size_t station, int64_t item, const std::function<void()>& action);

 private:
  int threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<int64_t> next_at_;  ///< Each entry is the next item that may pass a station.
  std::exception_ptr failure_;
};

}  // namespace shardtrain
