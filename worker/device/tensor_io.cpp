#include "worker/device/tensor_io.hpp"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <array>

#include "lib/base/activity.hpp"
#include "lib/base/error.hpp"
#include "lib/weights/checksum.hpp"

namespace shardtrain {
namespace {

// The entries are in the order of ElementType.
constexpr std::array scalar_types{at::kBool,     at::kByte,  at::kChar,   at::kUInt16, at::kShort,
                                  at::kUInt32,   at::kInt,   at::kUInt64, at::kLong,   at::kHalf,
                                  at::kBFloat16, at::kFloat, at::kDouble};

std::span<std::byte> bytes_of(const at::Tensor& contiguous) {
  return {static_cast<std::byte*>(contiguous.data_ptr()), contiguous.nbytes()};
}

}  // namespace

at::ScalarType scalar_type(ElementType type) { return scalar_types.at(static_cast<std::size_t>(type)); }

TensorEntry entry_for(const NamedTensor& named) {
  const auto* type = std::ranges::find(scalar_types, named.tensor.scalar_type());
  if (named.tensor.is_complex()) {
    throw InputError(
        "tensor {} is complex; train the model as a PyTorch script, or keep view_as_real() of the tensor in "
        "the "
        "model and call view_as_complex() in forward()",
        named.name);
  }
  if (type == scalar_types.end()) throw Error("tensor {} has a type that cannot be stored", named.name);
  return {.name = named.name,
          .type = static_cast<ElementType>(type - scalar_types.begin()),
          .shape = named.tensor.sizes().vec()};
}

NamedTensors joined(NamedTensors first, const NamedTensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

NamedTensors widest_first(NamedTensors tensors) {
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const NamedTensor& named) { return named.tensor.element_size(); });
  return tensors;
}

void load_tensors(const TensorFile& file, const NamedTensors& tensors) {
  const at::NoGradGuard no_gradients;
  for (const NamedTensor& named : tensors) {
    const TensorEntry& entry = file.require(entry_for(named), "the model");
    const at::Tensor& target = named.tensor;
    const bool is_as_stored =
        target.is_cpu() && target.is_contiguous() && target.scalar_type() == scalar_type(entry.type);
    const at::Tensor stored = is_as_stored ? target : at::empty(entry.shape, scalar_type(entry.type));
    file.file().read(entry.offset, bytes_of(stored));
    if (!is_as_stored) target.copy_(stored);
    note_activity();
  }
}

void save_tensors(const fs::path& path, NamedTensors tensors, const Metadata& metadata,
                  Durability durability) {
  tensors = widest_first(std::move(tensors));
  std::vector<TensorEntry> entries(tensors.size());
  std::ranges::transform(tensors, entries.begin(), entry_for);
  WeightsWriter file(path, entries, metadata, durability);
  for (const NamedTensor& named : tensors) {
    file.append(bytes_of(named.tensor.detach().cpu().contiguous()));
    note_activity();
  }
  file.publish();
}

}  // namespace shardtrain
