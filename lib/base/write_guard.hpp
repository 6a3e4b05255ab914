#pragma once

#include <atomic>
#include <filesystem>
#include <functional>

#include "lib/base/clock.hpp"

namespace shardtrain {

/// While a guard exists, the functions of files.hpp change nothing under `root` unless `check` has just
/// passed. So a process that lost its run while frozen cannot write into the run that replaced it.
class WriteGuard {
 public:
  /// `check` throws if the run is lost. Any thread may call it.
  WriteGuard(const std::filesystem::path& root, std::function<void()> check)
      : prefix_(root / ""), check_(std::move(check)), outer_(current.exchange(this)) {}
  WriteGuard(const WriteGuard&) = delete;
  WriteGuard& operator=(const WriteGuard&) = delete;
  ~WriteGuard() { current = outer_; }

  /// Runs the current guard's check, which may throw, if `path` is under the guard's root.
  static void permit(const std::filesystem::path& path) {
    // Checking for each of a large pool's orders would burden the file server.
    constexpr double seconds_valid = 0.25;
    WriteGuard* guard = current;
    if (guard == nullptr || !path.native().starts_with(guard->prefix_)) return;
    const double now = guard->age_.seconds();
    if (now < guard->valid_until_) return;
    guard->check_();
    guard->valid_until_ = now + seconds_valid;
  }

  static inline std::atomic<WriteGuard*> current = nullptr;

 private:
  std::string prefix_;
  std::function<void()> check_;
  Stopwatch age_;
  std::atomic<double> valid_until_ = 0;
  WriteGuard* outer_;
};

}  // namespace shardtrain
