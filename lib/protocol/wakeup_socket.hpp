#pragma once

#include <span>

#include "lib/base/clock.hpp"

// A wake-up socket connects the orchestrator to a worker on its host. The socket carries no information, and
// only spares both sides from polling their mailboxes.
namespace shardtrain {

void send_wakeup(int socket);

/// Waits until a socket gets a wake-up or closes, a signal arrives, or `patience` runs out. Returns false if
/// a socket has closed.
bool await_wakeup(std::span<const int> sockets, Seconds patience);

}  // namespace shardtrain
