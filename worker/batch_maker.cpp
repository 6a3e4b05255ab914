#include "worker/batch_maker.hpp"

#include "worker/runtime.hpp"
#include "worker/tensor_io.hpp"

namespace shardtrain {
namespace {

Shape with_batch_axis(Shape shape, int64_t count) {
  shape.insert(shape.begin(), count);
  return shape;
}

at::Tensor transform_in_place(const ColumnConfig& config, const at::Tensor& values) {
  if (config.transform == "log1p") values.log1p_();
  if (config.scale != 1) values.mul_(config.scale);
  if (config.offset != 0) values.add_(config.offset);
  return values;
}

at::Tensor transformed_exactly(const ColumnConfig& config, const at::Tensor& values) {
  if (config.keeps_values()) return values;
  return transform_in_place(config, values.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true));
}

}  // namespace

BatchMaker::BatchMaker(const Setup& setup, at::Device device)
    : setup_(&setup), device_(device), has_class_numbers_(setup.classes().has_value()) {
  const Network network = setup.network();
  input_shape_ = network.layers.front().input;
  // Taking the output's shape keeps a target of (N) from being broadcast against an output of (N, 1).
  target_shape_.assign(network.output().begin() + (has_class_numbers_ ? 1 : 0), network.output().end());
}

Batch BatchMaker::make(Split split, const std::vector<std::byte*>& columns, int64_t count) const {
  const ColumnConfig& input = setup_->columns(split).inputs.front();
  const ColumnConfig& target = setup_->columns(split).targets.back();
  const std::vector<StoredColumn>& stored = setup_->index(split).columns;
  const at::Tensor targets = arranged(target, stored.back(), columns.back(), count, target_shape_);
  return {
      converted(input, arranged(input, stored.front(), columns.front(), count, input_shape_)),
      has_class_numbers_ ? transformed_exactly(target, targets).to(at::kLong) : converted(target, targets)};
}

at::Tensor BatchMaker::arranged(const ColumnConfig& config, const StoredColumn& stored, std::byte* values,
                                int64_t count, const Shape& shape) const {
  at::Tensor batch =
      at::from_blob(values, with_batch_axis(stored.shape, count), scalar_type(stored.type)).to(device_);
  if (config.channels == "last" && batch.dim() > 2) batch = batch.movedim(-1, 1);
  return batch.reshape(with_batch_axis(shape, count));
}

at::Tensor BatchMaker::converted(const ColumnConfig& config, const at::Tensor& values) const {
  at::Tensor floats = empty_in_fast_layout(values.sizes(), device_);
  // An offset may be there to bring large values into a float's precision, so wide types are narrowed last.
  const bool fits_float = values.element_size() <= 2 || values.scalar_type() == at::kFloat;
  if (fits_float) return transform_in_place(config, floats.copy_(values));
  return floats.copy_(transformed_exactly(config, values));
}

}  // namespace shardtrain
