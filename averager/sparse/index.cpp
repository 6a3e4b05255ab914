#include "averager/sparse/index.hpp"

#include <algorithm>
#include <utility>

#include "lib/base/error.hpp"

namespace shardtrain {

void FeatureIndex::locate(std::span<SparseRow> rows) {
  while (2 * (features_.size() + rows.size()) > slots_.size()) grow();
  for (SparseRow& row : rows) {
    row.hash = static_cast<uint32_t>(std::hash<std::string>()(row.name));
    __builtin_prefetch(&slots_[home_of(row.hash)]);
  }
  // Until the last pass, a row's feature is only a guess from its hash, used for prefetching.
  for (SparseRow& row : rows) {
    row.feature = slots_[probe(home_of(row.hash), row.hash)].feature;
    if (row.feature == vacant) continue;
    __builtin_prefetch(&features_[row.feature].name);
    __builtin_prefetch(&features_[row.feature].last_input);
  }
  for (const SparseRow& row : rows) {
    if (row.feature == vacant) continue;
    __builtin_prefetch(&features_[row.feature].name.front());
    __builtin_prefetch(&features_[row.feature].name.back());
  }
  for (SparseRow& row : rows) row.feature = find_or_add(row);
}

std::size_t FeatureIndex::probe(std::size_t slot, uint32_t hash) const {
  while (slots_[slot].feature != vacant && slots_[slot].hash != hash) slot = after(slot);
  return slot;
}

uint32_t FeatureIndex::find_or_add(const SparseRow& row) {
  std::size_t slot = probe(home_of(row.hash), row.hash);
  for (; slots_[slot].feature != vacant; slot = probe(after(slot), row.hash)) {
    if (features_[slots_[slot].feature].name == row.name) return slots_[slot].feature;
  }
  auto* letters = static_cast<char*>(names_.allocate(row.name.size(), 1));
  std::ranges::copy(row.name, letters);
  slots_[slot] = {row.hash, static_cast<uint32_t>(features_.size())};
  features_.emplace_back(std::string_view(letters, row.name.size()));
  return slots_[slot].feature;
}

void FeatureIndex::grow() {
  if (slots_.size() > UINT32_MAX) throw Error("cannot merge more than {} features", features_.size());
  for (const Slot& taken : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
    if (taken.feature == vacant) continue;
    std::size_t slot = home_of(taken.hash);
    while (slots_[slot].feature != vacant) slot = after(slot);
    slots_[slot] = taken;
  }
}

}  // namespace shardtrain
