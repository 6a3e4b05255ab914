#pragma once

#include <chrono>

namespace shardtrain {

using Seconds = std::chrono::duration<double>;

/// Time since construction or the last restart, on this host's steady clock.
class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return Seconds(std::chrono::steady_clock::now() - start_).count(); }
  void restart() { start_ = std::chrono::steady_clock::now(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace shardtrain
