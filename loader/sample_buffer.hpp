#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "common/data_index.hpp"

namespace shardtrain {

/// Samples in the types of their files, each column in one array. Its pages are its own, so they go back to
/// the system with it, although the worker's allocator keeps what is freed.
class SampleBuffer {
 public:
  SampleBuffer(const std::vector<StoredColumn>& columns, int64_t samples);

  [[nodiscard]] std::size_t columns() const { return starts_.size(); }
  [[nodiscard]] int64_t sample_bytes(std::size_t column) const { return sample_bytes_[column]; }
  [[nodiscard]] std::byte* at(std::size_t column, int64_t sample) const {
    return pages_.get() + starts_[column] + sample * sample_bytes_[column];
  }

 private:
  std::vector<int64_t> sample_bytes_;
  std::vector<int64_t> starts_;
  std::shared_ptr<std::byte> pages_;
};

}  // namespace shardtrain
