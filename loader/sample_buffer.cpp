#include "loader/sample_buffer.hpp"

#include <sys/mman.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace shardtrain {

SampleBuffer::SampleBuffer(const std::vector<StoredColumn>& columns, int64_t samples) {
  constexpr int64_t alignment = 64;
  int64_t bytes = 0;
  for (const StoredColumn& column : columns) {
    starts_.push_back(bytes);
    bytes += divide_up(samples * sample_bytes_.emplace_back(column.sample_bytes()), alignment) * alignment;
  }
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    throw Error("no memory for a buffer of {} ({}); lower data.buffer_samples", counted(samples, "sample"),
                describe_bytes(static_cast<double>(bytes)));
  }
  ::madvise(pages, bytes, MADV_HUGEPAGE);  // a buffer is filled in random order
  pages_.reset(static_cast<std::byte*>(pages), [bytes](std::byte* start) { ::munmap(start, bytes); });
}

}  // namespace shardtrain
