#include "lib/weights/weights.hpp"

#include <algorithm>

#include "lib/weights/checksum.hpp"

namespace shardtrain {
namespace {

void export_part(const fs::path& weights, bool takes_optimizer_state, const fs::path& target,
                 Durability durability, const std::function<void()>& before_publishing) {
  const TensorFile source = open_verified(weights);
  std::vector<TensorEntry> tensors = source.tensors();
  std::erase_if(tensors, [&](const TensorEntry& tensor) {
    return is_optimizer_state(tensor.name) != takes_optimizer_state;
  });

  WeightsWriter out(target, tensors, source.metadata(), durability);
  for (const TensorEntry& tensor : tensors)
    source.file().for_each_piece([&](std::span<const std::byte> piece) { out.append(piece); }, tensor.offset,
                                 tensor.bytes());
  before_publishing();
  out.publish();
}

}  // namespace

void export_model(const fs::path& weights, const fs::path& target, Durability durability,
                  const std::function<void()>& before_publishing) {
  export_part(weights, /*takes_optimizer_state=*/false, target, durability, before_publishing);
}

void export_optimizer_state(const fs::path& weights, const fs::path& target) {
  export_part(weights, /*takes_optimizer_state=*/true, target, Durability::synced, [] {});
}

fs::path optimizer_file_beside(fs::path model) {
  if (model.extension() == ".safetensors") model.replace_extension();
  return model += ".optimizer.safetensors";
}

}  // namespace shardtrain
