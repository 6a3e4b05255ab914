#include "common/weights.hpp"

#include <algorithm>

#include "common/checksum.hpp"

namespace shardtrain {

void export_model(const fs::path& weights, const fs::path& target, Durability durability,
                  const std::function<void()>& before_publishing) {
  constexpr int64_t piece_bytes = 1 << 20;
  const TensorFile source = open_verified(weights);
  std::vector<TensorEntry> tensors = source.tensors();
  std::erase_if(tensors, [](const TensorEntry& tensor) { return is_optimizer_state(tensor.name); });

  WeightsWriter out(target, tensors, source.metadata(), durability);
  std::vector<std::byte> piece;
  for (const TensorEntry& tensor : tensors) {
    for (int64_t done = 0; done < tensor.bytes(); done += piece_bytes) {
      piece.resize(std::min(piece_bytes, tensor.bytes() - done));
      source.file().read(tensor.offset + done, piece);
      out.append(piece);
    }
  }
  before_publishing();
  out.publish();
}

}  // namespace shardtrain
