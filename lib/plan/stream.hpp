#pragma once

#include "lib/base/json.hpp"
#include "lib/base/range.hpp"

namespace shardtrain {

struct Setup;

enum class Split : std::uint8_t { train, valid };
NLOHMANN_JSON_SERIALIZE_ENUM(Split, {{Split::train, "train"}, {Split::valid, "valid"}})

SHARDTRAIN_RECORD(Range, first, last)

/// One shard's samples of one epoch, in the order of their use.
struct Stream {
  Split split = Split::train;
  int epoch = 0;  ///< Epochs count from 0. Validation always uses the order of epoch 0.
  int shards = 1;
  int shard = 0;

  [[nodiscard]] int64_t size(const Setup& setup) const;
  auto operator<=>(const Stream&) const = default;
};
SHARDTRAIN_RECORD(Stream, split, epoch, shards, shard)

/// A range of consecutive positions in a stream.
struct SampleRange {
  Stream stream;
  Range positions;

  /// Returns the same batches of another shard, which may have fewer. `*this` must be of the largest shard.
  [[nodiscard]] SampleRange of_shard(const Setup& setup, int shard) const;
  /// Returns the numbers of the range's batches.
  [[nodiscard]] Range steps(const Setup& setup) const;
  bool operator==(const SampleRange&) const = default;
};
SHARDTRAIN_RECORD(SampleRange, stream, positions)

/// A worker is told to expect at most this many sample ranges after its task.
constexpr std::size_t most_upcoming = 32;

}  // namespace shardtrain
