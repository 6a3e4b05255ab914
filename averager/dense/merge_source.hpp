#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "averager/dense/slices.hpp"
#include "lib/weights/checksum.hpp"

namespace shardtrain {

/// A file that a merge reads slice by slice, and verifies as it reads.
class MergeSource {
 public:
  enum class Role : std::uint8_t { input, start, velocity };
  /// The offset of each output tensor in a file, or 0 if the file does not contribute to the tensor. The file
  /// contributes to no tensor past the end.
  using Offsets = std::shared_ptr<const std::vector<int64_t>>;

  /// If `stays_open` is false, the file is reopened for each read.
  MergeSource(const TensorFile& file, Role role, double weight, Offsets offsets, bool stays_open);

  [[nodiscard]] Role role() const { return role_; }
  [[nodiscard]] double weight() const { return weight_; }

  /// Reads the slice into `room` and returns its bytes, or none if the file does not contribute to it.
  std::span<std::byte> read(const Slice& slice, std::vector<std::byte>& room) const;
  /// Adds the bytes that read() returned to the checksum. Slices must be passed in order.
  void verify(const Slice& slice, std::span<const std::byte> bytes);
  /// Throws an InputError if the file is damaged.
  void finish_verifying();

 private:
  [[nodiscard]] int64_t element_size(const Slice& slice) const;
  [[nodiscard]] int64_t offset_of(const Slice& slice) const;
  [[nodiscard]] std::shared_ptr<const InputFile> open() const;

  fs::path path_;
  Role role_;
  double weight_;
  Offsets offsets_;
  std::shared_ptr<const InputFile> kept_open_;
  Verifier verifier_;
};

}  // namespace shardtrain
