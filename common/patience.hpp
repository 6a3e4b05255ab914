#pragma once

#include <system_error>
#include <thread>

#include "common/failure.hpp"
#include "common/interrupt.hpp"

namespace shardtrain {

/// Repeats `action`, for up to `seconds`, while it fails with a file server's ESTALE or EIO.
template <class Action>
auto patiently(const Action& action, double seconds = 60) {
  for (const Stopwatch waited;; std::this_thread::sleep_for(polling_pause(waited, Seconds(2)))) {
    try {
      return action();
    } catch (const std::system_error& error) {
      if (Failure::of(error).kind != FailureKind::glitch || waited.seconds() > seconds || was_interrupted())
        throw;
    }
  }
}

}  // namespace shardtrain
