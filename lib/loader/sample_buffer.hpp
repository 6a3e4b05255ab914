#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "lib/plan/data_index.hpp"

namespace shardtrain {

struct ValueFault {
  enum class Kind : std::uint8_t {
    extreme,  ///< The value is allowed, but is the likely cause if training diverges.
    non_finite,
    label,
  };
  Kind kind;
  std::string message;
  std::size_t column = 0;  ///< The number counts the columns of the buffer.
};

/// Samples in their files' types, with each column in one array. Copies share the samples. The pages bypass
/// the worker's allocator, which never returns memory; the next buffer reuses or frees them.
class SampleBuffer {
 public:
  SampleBuffer(const std::vector<StoredColumn>& columns, int64_t samples);

  [[nodiscard]] std::size_t columns() const { return starts_.size(); }
  [[nodiscard]] int64_t sample_bytes(std::size_t column) const { return sample_bytes_[column]; }
  [[nodiscard]] std::byte* at(std::size_t column, int64_t sample) const {
    return pages_.get() + starts_[column] + sample * sample_bytes_[column];
  }

  /// Returns the memory of the samples before `sample` to the operating system.
  void release_before(int64_t sample) const;

  /// Returns the faults by sample. A fault counts only once its sample is used, so read-ahead fails no task.
  [[nodiscard]] std::multimap<int64_t, ValueFault>& faults() const { return *faults_; }

 private:
  std::vector<int64_t> sample_bytes_;
  std::vector<int64_t> starts_;
  std::shared_ptr<std::byte> pages_;
  std::shared_ptr<std::multimap<int64_t, ValueFault>> faults_ =
      std::make_shared<std::multimap<int64_t, ValueFault>>();
};

}  // namespace shardtrain
