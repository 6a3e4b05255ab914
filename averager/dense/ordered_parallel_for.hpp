#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

namespace shardtrain {

/// Has a few threads work on consecutive items at once. What must be done in the items' order, such as adding
/// to a checksum or a file, is done at a station, which every item has to pass.
class OrderedParallelFor {
 public:
  OrderedParallelFor(int threads, std::size_t stations) : threads_(threads), next_at_(stations) {}

  /// Calls `work` for each item. After a failure all threads stop, and the first exception is thrown.
  void run(int64_t items, const std::function<void(int thread, int64_t item)>& work);
  /// Does `action` once all earlier items have passed the station.
  void pass(std::size_t station, int64_t item, const std::function<void()>& action);

 private:
  int threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<int64_t> next_at_;  ///< By station.
  std::exception_ptr failure_;
};

}  // namespace shardtrain
