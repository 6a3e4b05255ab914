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

/// Returns a dense tensor's values in memory order.
inline std::span<float> values_of(const at::Tensor& dense) {
  return {dense.data_ptr<float>(), static_cast<std::size_t>(dense.numel())};
}

at::ScalarType scalar_type(ElementType type);
TensorEntry entry_for(const NamedTensor& named);
NamedTensors joined(NamedTensors first, const NamedTensors& second);
/// Sorts tensors by falling element size, so that each is aligned when they are stored back to back.
NamedTensors widest_first(NamedTensors tensors);

/// Fills tensors of any layout, type and device from the file's tensors of the same names.
void load_tensors(const TensorFile& file, const NamedTensors& tensors);
/// Writes tensors in logical order, whatever their layout.
void save_tensors(const fs::path& path, NamedTensors tensors, const Metadata& metadata,
                  Durability durability = Durability::synced);

}  // namespace shardtrain
