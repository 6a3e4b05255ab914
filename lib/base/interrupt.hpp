#pragma once

#include <atomic>

#include "lib/base/clock.hpp"

namespace shardtrain {

/// Unwinds the stack after a signal. Not a std::exception, so that nothing takes it for a failure to retry.
struct Interrupted {
  int signal;
};

/// The signal that has interrupted this process, or 0.
inline std::atomic<int> received_signal{0};

/// From now on SIGINT, SIGTERM and SIGHUP are noted, for throw_if_interrupted, instead of ending the process.
void catch_interrupts();
/// Likewise for the signals with which schedulers warn of a time limit, which was_warned() then reports.
void catch_warnings();
bool was_warned();
/// Whether a warning has come since the last call, for whoever saves the work.
bool take_warning();
bool was_interrupted();
void throw_if_interrupted();
/// Sleeps, but throws Interrupted as soon as a signal has come.
void sleep_interruptibly(Seconds duration);

}  // namespace shardtrain
