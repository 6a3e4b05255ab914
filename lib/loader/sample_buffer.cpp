#include "lib/loader/sample_buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <span>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

using Pages = std::span<std::byte>;

/// Keeps the pages of the last freed buffer, because new pages take about as long to clear as to fill.
Pages exchange_spare(Pages pages) {
  static std::mutex mutex;
  static Pages spare;
  const std::scoped_lock lock(mutex);
  return std::exchange(spare, pages);
}

void unmap(Pages pages) {
  if (!pages.empty()) ::munmap(pages.data(), pages.size());
}

/// Returns an empty span if there is not enough memory.
Pages allocate_pages(std::size_t bytes) {
  const Pages spare = exchange_spare({});
  if (bytes <= spare.size() && spare.size() - bytes <= bytes / 16) return spare;
  unmap(spare);
  void* start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  ::madvise(start, bytes, MADV_HUGEPAGE);  // a buffer is filled in random order
  return {static_cast<std::byte*>(start), bytes};
}

}  // namespace

SampleBuffer::SampleBuffer(const std::vector<StoredColumn>& columns, int64_t samples) {
  constexpr int64_t alignment = 64;
  int64_t bytes = 0;
  for (const StoredColumn& column : columns) {
    starts_.push_back(bytes);
    bytes += divide_up(samples * sample_bytes_.emplace_back(column.sample_bytes()), alignment) * alignment;
  }
  const Pages pages = allocate_pages(bytes);
  if (pages.empty()) {
    throw Error("no memory for a buffer of {} ({}); lower data.buffer_samples", counted(samples, "sample"),
                describe_bytes(static_cast<double>(bytes)));
  }
  pages_.reset(pages.data(), [pages](std::byte* /*start*/) { unmap(exchange_spare(pages)); });
}

void SampleBuffer::release_before(int64_t sample) const {
  const int64_t page = ::sysconf(_SC_PAGESIZE);
  for (std::size_t column = 0; column < columns(); ++column) {
    const int64_t first = divide_up(starts_[column], page) * page;
    const int64_t last = (starts_[column] + sample * sample_bytes_[column]) / page * page;
    if (first < last) ::madvise(pages_.get() + first, last - first, MADV_DONTNEED);
  }
}

}  // namespace shardtrain
