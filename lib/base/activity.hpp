#pragma once

#include <atomic>
#include <cstdint>

namespace shardtrain {

/// Rises with each batch, each read of data and each tensor loaded or saved. A worker whose count stands
/// still in a task has hung, although its heartbeat goes on.
inline std::atomic<std::int64_t> activity_count{0};

inline void note_activity() { activity_count.fetch_add(1, std::memory_order_relaxed); }

}  // namespace shardtrain
