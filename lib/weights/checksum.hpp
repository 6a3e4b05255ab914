#pragma once

#include <memory>
#include <optional>

#include "lib/weights/safetensors.hpp"
#include "lib/weights/xxh3.hpp"

// A weights file's metadata holds its checksum: the XXH3 of the file with those 16 digits set to zeros.
namespace shardtrain {

/// Verifies a file's checksum from the bytes that the caller has read anyway, and reads only the rest.
class Verifier {
 public:
  explicit Verifier(const TensorFile& file);

  /// Hashes bytes that the caller has read. Bytes that do not come in the file's order are ignored.
  void take(const InputFile& file, int64_t offset, std::span<const std::byte> bytes);
  /// Throws an InputError if the file has a checksum that does not match.
  void finish(const InputFile& file);

 private:
  void read_up_to(const InputFile& file, int64_t offset);

  std::optional<std::string> stated_;
  Xxh3 hash_;
  int64_t position_;
};

/// Opens a weights file and verifies its checksum.
TensorFile open_verified(const fs::path& path);

/// Returns the XXH3 of a file of any format, as 16 hexadecimal digits.
std::string checksum_of(const fs::path& path);

/// Writes a safetensors file, and fills in its checksum when the file is published.
class WeightsWriter {
 public:
  /// The caller must append the data of `tensors` in their order.
  WeightsWriter(const fs::path& path, const std::vector<TensorEntry>& tensors, Metadata metadata,
                Durability durability = Durability::synced);
  /// Reuses the header of `like`, so the file has a checksum only if `like` has one.
  WeightsWriter(const fs::path& path, const TensorFile& like);

  void append(std::span<const std::byte> bytes);
  void publish();

 private:
  void begin(std::string header);

  PendingFile file_;
  Xxh3 hash_;
  std::optional<std::size_t> place_;  ///< The checksum's digits start at this offset.
};

}  // namespace shardtrain
