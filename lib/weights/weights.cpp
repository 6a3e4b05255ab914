#include "lib/weights/weights.hpp"

#include <algorithm>
#include <set>

#include "lib/weights/checksum.hpp"

namespace shardtrain {
namespace {

/// Copies the tensors whose names `takes` accepts, without the first `cut` characters of each name.
void export_part(const TensorFile& source, const std::function<bool(const std::string&)>& takes,
                 std::size_t cut, const fs::path& target, Durability durability,
                 const std::function<void()>& before_publishing) {
  std::vector<TensorEntry> tensors = source.tensors();
  std::erase_if(tensors, [&](const TensorEntry& tensor) { return !takes(tensor.name); });
  for (TensorEntry& tensor : tensors) tensor.name.erase(0, cut);
  Metadata metadata = source.metadata();
  metadata.erase(script_state_key);

  WeightsWriter out(target, tensors, metadata, durability);
  for (const TensorEntry& tensor : tensors)
    source.file().for_each_piece([&](std::span<const std::byte> piece) { out.append(piece); }, tensor.offset,
                                 tensor.bytes());
  before_publishing();
  out.publish();
}

}  // namespace

void export_model(const fs::path& weights, const fs::path& target, Durability durability,
                  const std::function<void()>& before_publishing) {
  const auto is_of_model = [](const std::string& name) {
    return !is_optimizer_state(name) && !name.starts_with(module_prefix);
  };
  export_part(open_verified(weights), is_of_model, /*cut=*/0, target, durability, before_publishing);
}

void export_modules(const fs::path& weights, const fs::path& directory,
                    const std::function<void()>& before_publishing) {
  const TensorFile header(weights);
  std::set<std::string> prefixes;
  for (const TensorEntry& tensor : header.tensors()) {
    if (tensor.name.starts_with(module_prefix))
      prefixes.insert(tensor.name.substr(0, tensor.name.find('/', module_prefix.size()) + 1));
  }
  if (prefixes.empty()) return;
  const TensorFile source = open_verified(weights);
  for (const std::string& prefix : prefixes) {
    const std::string module = fs::path(prefix).parent_path().filename();
    export_part(
        source, [&](const std::string& name) { return name.starts_with(prefix); }, prefix.size(),
        directory / (module + ".safetensors"), Durability::synced, before_publishing);
  }
}

void export_optimizer_state(const fs::path& weights, const fs::path& target) {
  export_part(open_verified(weights), is_optimizer_state, /*cut=*/0, target, Durability::synced, [] {});
}

fs::path optimizer_file_beside(fs::path model) {
  if (model.extension() == ".safetensors") model.replace_extension();
  return model += ".optimizer.safetensors";
}

}  // namespace shardtrain
