#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace shardtrain {

using Seconds = std::chrono::duration<double>;

/// Measures the time since construction or the last restart, on this host's steady clock.
class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return Seconds(std::chrono::steady_clock::now() - start_).count(); }
  void restart() { start_ = std::chrono::steady_clock::now(); }
  /// Returns whether `interval` has passed, and if so restarts the stopwatch.
  bool lap(double interval) {
    const bool has_passed = seconds() >= interval;
    if (has_passed) restart();
    return has_passed;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Adds its own lifetime to a total.
class ScopedTimer {
 public:
  explicit ScopedTimer(double& total_seconds) : total_seconds_(&total_seconds) {}
  ScopedTimer(const ScopedTimer&) = delete;
  ScopedTimer& operator=(const ScopedTimer&) = delete;
  ~ScopedTimer() { *total_seconds_ += clock_.seconds(); }

 private:
  double* total_seconds_;
  Stopwatch clock_;
};

/// Counts the time that a polling loop was able to watch something. A pause between two calls, as when the
/// file server stalls or the process is stopped, counts as at most `longest_step`.
class WatchClock {
 public:
  explicit WatchClock(double longest_step) : longest_step_(longest_step) {}

  /// Returns the seconds watched since the last call.
  double step() { return std::min(std::exchange(since_step_, {}).seconds(), longest_step_); }

 private:
  double longest_step_;
  Stopwatch since_step_;
};

/// Returns how long to sleep before polling the file server again. The pause grows with the time `waited`.
inline Seconds polling_pause(const Stopwatch& waited, Seconds longest) {
  return std::min(Seconds(std::max(waited.seconds() / 8, 0.01)), longest);
}

}  // namespace shardtrain
