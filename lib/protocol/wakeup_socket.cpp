#include "lib/protocol/wakeup_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <vector>

namespace shardtrain {

void send_wakeup(int socket) { (void)::send(socket, "!", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

bool await_wakeup(std::span<const int> sockets, Seconds patience) {
  std::vector<pollfd> watched;
  for (const int socket : sockets) watched.push_back({.fd = socket, .events = POLLIN});
  (void)::poll(watched.data(), watched.size(),
               static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(patience).count()));
  bool all_open = true;
  for (const pollfd& socket : watched) {
    std::array<char, 256> bytes{};
    if (socket.revents != 0 && ::recv(socket.fd, bytes.data(), bytes.size(), MSG_DONTWAIT) <= 0)
      all_open = false;
  }
  return all_open;
}

}  // namespace shardtrain
