#pragma once

#include <atomic>
#include <cstdint>

namespace shardtrain {

/// Counts batches, reads of data, and tensors loaded or saved. If the count stops rising during a task, the
/// worker has hung, even if its heartbeat continues.
inline std::atomic<std::int64_t> activity_count{0};

inline void note_activity() { activity_count.fetch_add(1, std::memory_order_relaxed); }

}  // namespace shardtrain
