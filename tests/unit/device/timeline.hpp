#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <list>

namespace shardtrain::simulated {

/// For the compute stream and the copy stream, how many operations are known to be done.
using Clock = std::array<int64_t, 2>;

/// When a block of memory was last used on each stream.
struct Uses {
  Clock written{};
  Clock read{};
};

/// The order of a device's work. It takes the device to be as slow as the host allows.
struct Timeline {
  void enqueue(int stream) {
    merge(streams[stream], host);
    ++streams[stream][stream];
  }

  void use(Uses& uses, int stream, bool writes) {
    const int other = 1 - stream;
    if (std::max(uses.written[other], writes ? uses.read[other] : 0) > streams[stream][other]) ++races;
    (writes ? uses.written : uses.read)[stream] = streams[stream][stream];
  }

  [[nodiscard]] bool has_passed(const Clock& mark) const { return mark[0] <= host[0] && mark[1] <= host[1]; }

  void wait_for(const Clock& mark) {
    if (mark[0] > host[0] && mark[0] == streams[0][0]) ++stalls;
    merge(host, mark);
    std::erase_if(downloads, [&](const auto& download) {
      if (has_passed(download.first)) download.second();
      return has_passed(download.first);
    });
  }

  static void merge(Clock& clock, const Clock& other) {
    clock = {std::max(clock[0], other[0]), std::max(clock[1], other[1])};
  }

  std::array<Clock, 2> streams{};
  Clock host{};
  std::list<std::pair<Clock, std::function<void()>>> downloads;  ///< That have not arrived.

  int misplaced_allocations = 0;  ///< Made while another device was the current one.
  int races = 0;                  ///< Uses of memory that the other stream may be at.
  int stalls = 0;                 ///< Waits after which the compute stream has nothing to do.
  /// Copies from pinned memory on the copy stream, which could run while the compute stream works.
  int overlapped_uploads = 0;
  int64_t uploaded_bytes = 0;  ///< By those.
};

}  // namespace shardtrain::simulated
