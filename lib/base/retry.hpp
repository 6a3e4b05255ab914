#pragma once

#include <optional>
#include <system_error>
#include <thread>

#include "lib/base/failure.hpp"
#include "lib/base/interrupt.hpp"

namespace shardtrain {

/// Repeats `action` while it fails with a file server's ESTALE or EIO, for up to `seconds` from the first
/// failure.
template <class Action>
auto retry_transient_io(const Action& action, double seconds = 60) {
  for (std::optional<Stopwatch> waited;;
       std::this_thread::sleep_for(polling_pause(waited.value(), Seconds(2)))) {
    try {
      return action();
    } catch (const std::system_error& error) {
      if (!waited) waited.emplace();
      if (Failure::of(error).kind != FailureKind::transient_io || waited->seconds() > seconds ||
          was_interrupted())
        throw;
    }
  }
}

}  // namespace shardtrain
