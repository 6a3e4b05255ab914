#pragma once

#include <ATen/ATen.h>

#include <cstddef>
#include <vector>

#include "common/setup.hpp"

namespace shardtrain {

struct Batch {
  at::Tensor input;
  at::Tensor target;
};

/// Turns samples as they are stored into what the model and the loss take. They reach the device in the
/// file's type, and are converted there.
class BatchMaker {
 public:
  /// `setup` must outlive this.
  BatchMaker(const Setup& setup, at::Device device);

  /// `columns` point to `count` samples each, which the batch neither changes nor keeps.
  [[nodiscard]] Batch make(Split split, const std::vector<std::byte*>& columns, int64_t count) const;

 private:
  [[nodiscard]] at::Tensor arranged(const ColumnConfig& config, const StoredColumn& stored, std::byte* values,
                                    int64_t count, const Shape& shape) const;
  [[nodiscard]] at::Tensor converted(const ColumnConfig& config, const at::Tensor& values) const;

  const Setup* setup_;
  at::Device device_;
  bool has_class_numbers_;
  Shape input_shape_;
  Shape target_shape_;
};

}  // namespace shardtrain
