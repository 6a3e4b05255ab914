#pragma once

#include "averager/dense/slice_sum.hpp"

namespace shardtrain {

/// Keeps the sums of slices between two passes: the first in memory, and more in a temporary file.
class StoredSums {
 public:
  enum class Place : std::uint8_t { memory, file, none };

  StoredSums() = default;
  explicit StoredSums(int64_t memory) : memory_left_(memory) {}

  /// Returns where the slice's sum is kept, and reserves room for it at the first call.
  Place place_of(const Slice& slice);
  /// Moves the slice's sum into `sum`, or resets that if there is no intact one. Several threads may take
  /// different slices at once.
  void take(const Slice& slice, SliceSum& sum);
  /// The slice must have a place.
  void put(const Slice& slice, SliceSum& sum);

 private:
  struct Entry {
    std::optional<int64_t> offset;  ///< A sum in the file has its arrays here.
    std::optional<SliceSum> sum;
    std::vector<std::size_t> sizes;  ///< These are the lengths of the arrays in the file.
    std::uint64_t checksum = 0;
  };

  void open_file();

  std::map<std::pair<std::size_t, int64_t>, Entry> entries_;  ///< A key is a tensor and its first element.
  int64_t memory_left_ = int64_t{230} << 20;  ///< The default keeps a whole averager under 300 MB.
  std::optional<int64_t> file_limit_;
  int64_t file_size_ = 0;
  Descriptor output_;
  std::optional<InputFile> input_;
};

}  // namespace shardtrain
