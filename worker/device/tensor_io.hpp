#pragma once

#include <ATen/ATen.h>

#include <span>
#include <string>
#include <vector>

#include "lib/weights/safetensors.hpp"

namespace shardtrain {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};
using NamedTensors = std::vector<NamedTensor>;
using Tensors = std::vector<at::Tensor>;

/// In the order of its memory.
inline std::span<float> values_of(const at::Tensor& dense) {
  return {dense.data_ptr<float>(), static_cast<std::size_t>(dense.numel())};
}

at::ScalarType scalar_type(ElementType type);
TensorEntry entry_for(const NamedTensor& named);
NamedTensors joined(NamedTensors first, const NamedTensors& second);
/// Laid end to end in this order, every tensor is aligned.
NamedTensors widest_first(NamedTensors tensors);

/// Fills tensors of any layout, type and device from their namesakes in a file.
void load_tensors(const TensorFile& file, const NamedTensors& tensors);
/// Writes tensors in logical order, whatever their layout.
void save_tensors(const fs::path& path, NamedTensors tensors, const Metadata& metadata,
                  Durability durability = Durability::synced);

}  // namespace shardtrain
