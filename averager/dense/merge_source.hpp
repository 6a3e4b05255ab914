#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "averager/dense/rules.hpp"
#include "lib/weights/checksum.hpp"

namespace shardtrain {

/// Some consecutive elements of the output's tensor number `tensor`.
struct Slice {
  std::size_t tensor;
  ElementType type;
  MergeRule rule;
  int64_t first;
  int64_t count;
};

/// A file that a merge reads slice by slice, and verifies on the way.
class MergeSource {
 public:
  enum class Role : std::uint8_t { input, start, velocity };
  /// Where each of the output's tensors begins in a file; 0 for those that it has no say in.
  using Offsets = std::shared_ptr<const std::vector<int64_t>>;

  /// Unless it `stays_open`, the file is opened for each read.
  MergeSource(const TensorFile& file, Role role, double weight, Offsets offsets, bool stays_open);

  [[nodiscard]] Role role() const { return role_; }
  [[nodiscard]] double weight() const { return weight_; }

  /// Returns the part of `room` that holds the slice, which is empty if the file has no say in it.
  std::span<std::byte> read(const Slice& slice, std::vector<std::byte>& room) const;
  /// Counts what read() has returned towards the checksum. Slices must come in their order.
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
