#pragma once

#include <span>

#include "lib/base/clock.hpp"

// A socket between the orchestrator and a worker on its host. It carries no information; it only spares both
// sides from polling the files that do.
namespace shardtrain {

void send_wakeup(int socket);

/// Waits until one of the sockets rings or closes, a signal comes, or `patience` runs out.
/// Returns false if one has closed.
bool await_wakeup(std::span<const int> sockets, Seconds patience);

}  // namespace shardtrain
