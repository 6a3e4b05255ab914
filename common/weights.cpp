#include "common/weights.hpp"

#include <algorithm>

namespace shardtrain {

void export_model(const fs::path& weights, const fs::path& target, Durability durability) {
  constexpr int64_t piece_bytes = 1 << 20;
  const TensorFile source(weights);
  std::vector<TensorEntry> tensors = source.tensors();
  std::erase_if(tensors, [](const TensorEntry& tensor) { return is_optimizer_state(tensor.name); });

  PendingFile out(target, durability);
  out.append(encode_header(tensors, source.metadata()));
  std::vector<std::byte> piece;
  for (const TensorEntry& tensor : tensors) {
    for (int64_t done = 0; done < tensor.bytes(); done += piece_bytes) {
      piece.resize(std::min(piece_bytes, tensor.bytes() - done));
      source.file().read(tensor.offset + done, piece);
      out.append(piece);
    }
  }
  out.publish();
}

}  // namespace shardtrain
