#pragma once

#include <memory>
#include <optional>

#include "lib/weights/safetensors.hpp"
#include "lib/weights/xxh3.hpp"

// A weights file's checksum is in its metadata: the XXH3 of the whole file with those 16 digits as zeros.
namespace shardtrain {

/// Checks a file with the bytes that its reader has fetched anyway, and reads only the others itself.
class Verifier {
 public:
  explicit Verifier(const TensorFile& file);

  /// Is of use for bytes that come in the file's order.
  void take(const InputFile& file, int64_t offset, std::span<const std::byte> bytes);
  /// Throws an InputError if the file has a checksum that does not match.
  void finish(const InputFile& file);

 private:
  void read_up_to(const InputFile& file, int64_t offset);

  std::optional<std::string> stated_;
  Xxh3 hash_;
  int64_t position_;
};

/// Opens and verifies.
TensorFile open_verified(const fs::path& path);

/// Of any file.
std::string checksum_of(const fs::path& path);

/// A pending safetensors file that gets its checksum as it is published.
class WeightsWriter {
 public:
  /// The data of `tensors` must follow, in their order.
  WeightsWriter(const fs::path& path, const std::vector<TensorEntry>& tensors, Metadata metadata,
                Durability durability = Durability::synced);
  /// With the header of `like`, and so with a checksum only if that has one.
  WeightsWriter(const fs::path& path, const TensorFile& like);

  void append(std::span<const std::byte> bytes);
  void publish();

 private:
  void begin(std::string header);

  PendingFile file_;
  Xxh3 hash_;
  std::optional<std::size_t> place_;  ///< Of the checksum's digits.
};

}  // namespace shardtrain
