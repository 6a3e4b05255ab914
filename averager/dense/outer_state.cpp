#include "averager/dense/outer_state.hpp"

#include <algorithm>

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

const std::string merges_key = "shardtrain.merges";
const std::string shards_key = "shardtrain.shards";

}  // namespace

OuterState::OuterState(const fs::path& file, std::vector<TensorEntry> parameters, int shards,
                       const std::string& whose, bool caller_verifies, bool may_grow)
    : velocities_(std::move(parameters)), shards_(shards) {
  for (TensorEntry& velocity : velocities_) velocity.type = velocity_type(velocity.type);
  if (file.empty()) return;

  TensorFile stored(file);
  Metadata recorded = stored.metadata();
  // Momentum from a run with another shard count has a different scale, so it is discarded.
  const bool goes_on = recorded[shards_key] == std::to_string(shards);
  if (!caller_verifies || !goes_on) Verifier(stored).finish(stored.file());
  if (!recorded.contains(merges_key))
    throw InputError("{} is not an outer state: its metadata has no {}", file.string(), merges_key);
  for (const TensorEntry& velocity : velocities_) {
    if (!may_grow || stored.find(velocity.name) != nullptr) (void)stored.locate({velocity}, whose);
  }
  if (!goes_on) return;
  merges_ = std::clamp(std::strtoll(recorded[merges_key].c_str(), nullptr, 10), 0LL, 1LL << 60);
  file_.emplace(std::move(stored));
}

OuterStep OuterState::next_step(const OuterConfig& config) {
  const int64_t earlier = merges_++;
  return {config.lr, config.momentum.value_or(automatic_momentum(earlier, shards_)),
          config.orthogonalize == true, earlier};
}

void OuterState::read(const TensorEntry& parameter, int64_t first, std::span<std::byte> velocity) const {
  if (!file_) return (void)std::ranges::fill(velocity, std::byte{0});
  file_->file().read(file_->find(parameter.name)->offset + first * size_of(velocity_type(parameter.type)),
                     velocity);
}

std::unique_ptr<WeightsWriter> OuterState::begin_file(const fs::path& path) const {
  return std::make_unique<WeightsWriter>(
      path, velocities_,
      Metadata{{merges_key, std::to_string(merges_)}, {shards_key, std::to_string(shards_)}});
}

}  // namespace shardtrain
