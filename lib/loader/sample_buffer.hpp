#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "lib/plan/data_index.hpp"

namespace shardtrain {

struct ValueFault {
  enum class Kind : std::uint8_t {
    extreme,  ///< No error, but the likely cause if training diverges.
    non_finite,
    label,
  };
  Kind kind;
  std::string message;
  std::size_t column = 0;  ///< In its buffer.
};

/// Samples in the types of their files, each column in one array. Copies share the samples. Its pages do
/// not come from the worker's allocator, which keeps what is freed: the next buffer takes or frees them.
class SampleBuffer {
 public:
  SampleBuffer(const std::vector<StoredColumn>& columns, int64_t samples);

  [[nodiscard]] std::size_t columns() const { return starts_.size(); }
  [[nodiscard]] int64_t sample_bytes(std::size_t column) const { return sample_bytes_[column]; }
  [[nodiscard]] std::byte* at(std::size_t column, int64_t sample) const {
    return pages_.get() + starts_[column] + sample * sample_bytes_[column];
  }

  /// Gives the system the memory of the samples before this one.
  void release_before(int64_t sample) const;

  /// By sample. They count only once their sample is used, so that reading ahead changes no task's outcome.
  [[nodiscard]] std::multimap<int64_t, ValueFault>& faults() const { return *faults_; }

 private:
  std::vector<int64_t> sample_bytes_;
  std::vector<int64_t> starts_;
  std::shared_ptr<std::byte> pages_;
  std::shared_ptr<std::multimap<int64_t, ValueFault>> faults_ =
      std::make_shared<std::multimap<int64_t, ValueFault>>();
};

}  // namespace shardtrain
