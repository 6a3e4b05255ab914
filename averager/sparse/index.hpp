#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardtrain {

struct Feature {
  std::string_view name;
  double sum = 0;
  double score = 0;  ///< While inputs are being read, the score is the norm's running value.
  int values = 0;
  int last_input = -1;
};

/// One line of a weights file.
struct SparseRow {
  std::string name;
  double value = 0;
  int64_t line = 0;
  uint32_t hash = 0;     ///< FeatureIndex::locate() sets `hash` and `feature`.
  uint32_t feature = 0;  ///< Features are numbered in order of first appearance.
};

/// A hash table of features by name. Among millions of features, a lookup causes three cache misses in a row.
/// Unlike a library's map, this table looks up many names at once, so that their misses overlap.
class FeatureIndex {
 public:
  /// The first-level cache has room for about this many rows.
  static constexpr std::size_t rows_at_once = 64;

  /// Sets each row's feature number, and adds the features that are new.
  void locate(std::span<SparseRow> rows);
  /// The names live as long as the index. locate() must not be called after the features are reordered.
  std::vector<Feature>& features() { return features_; }

 private:
  static constexpr uint32_t vacant = UINT32_MAX;
  struct Slot {
    uint32_t hash = 0;
    uint32_t feature = vacant;
  };

  [[nodiscard]] std::size_t home_of(uint32_t hash) const { return (hash * slots_.size()) >> 32; }
  [[nodiscard]] std::size_t after(std::size_t slot) const { return (slot + 1) & (slots_.size() - 1); }
  /// Returns the first slot at or after `slot` that is vacant or holds `hash`.
  [[nodiscard]] std::size_t probe(std::size_t slot, uint32_t hash) const;
  uint32_t find_or_add(const SparseRow& row);
  void grow();

  /// The number of slots is a power of two, and at most half of them are in use.
  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  std::vector<Feature> features_;
  std::pmr::monotonic_buffer_resource names_;
};

}  // namespace shardtrain
