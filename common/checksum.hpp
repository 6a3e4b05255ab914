#pragma once

#include <memory>

#include "common/safetensors.hpp"

// A weights file's checksum is in its metadata: the XXH3 of the whole file with those 16 digits as zeros.
namespace shardtrain {

/// Throws an InputError if the file has a checksum that does not match.
void verify_checksum(const TensorFile& file);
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
  WeightsWriter(const WeightsWriter&) = delete;
  WeightsWriter& operator=(const WeightsWriter&) = delete;
  ~WeightsWriter();

  void append(std::span<const std::byte> bytes);
  void publish();

 private:
  struct State;

  PendingFile file_;
  std::unique_ptr<State> state_;
};

}  // namespace shardtrain
