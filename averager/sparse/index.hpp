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
  double score = 0;  ///< While inputs are read, what the norm has gathered.
  int values = 0;
  int last_input = -1;
};

/// One line of a weights file.
struct SparseRow {
  std::string name;
  double value = 0;
  int64_t line = 0;
  uint32_t hash = 0;     ///< Set by FeatureIndex, as is the next.
  uint32_t feature = 0;  ///< Its position in order of first appearance.
};

/// Finds features by name. A look-up among millions misses the cache three times in a row, which a library's
/// map would wait out one by one; this one takes many names at once, so that their misses overlap.
class FeatureIndex {
 public:
  /// About as many as the first-level cache has room for.
  static constexpr std::size_t rows_at_once = 64;

  /// Gives each row its feature, which is added if it is new.
  void locate(std::span<SparseRow> rows);
  /// Their names live as long as the index. After they are reordered, nothing more can be located.
  std::vector<Feature>& features() { return features_; }

 private:
  static constexpr uint32_t vacant = UINT32_MAX;
  struct Slot {
    uint32_t hash = 0;
    uint32_t feature = vacant;
  };

  [[nodiscard]] std::size_t home_of(uint32_t hash) const { return (hash * slots_.size()) >> 32; }
  [[nodiscard]] std::size_t after(std::size_t slot) const { return (slot + 1) & (slots_.size() - 1); }
  /// The first slot from `slot` on that is vacant or has `hash`.
  [[nodiscard]] std::size_t probe(std::size_t slot, uint32_t hash) const;
  uint32_t find_or_add(const SparseRow& row);
  void grow();

  /// A power of two, of which at most half are taken.
  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  std::vector<Feature> features_;
  std::pmr::monotonic_buffer_resource names_;
};

}  // namespace shardtrain
