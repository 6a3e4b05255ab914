#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <set>
#include <vector>

#include "lib/plan/setup.hpp"
#include "lib/plan/shard_plan.hpp"
#include "worker/device/tensor_io.hpp"

namespace shardtrain {

/// A model of any kind, on a device.
class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  /// Gives a model that has just been made its initial weights, unless it came with them.
  virtual void initialise(int64_t /*seed*/) {}
  virtual Tensors forward(const Tensors& inputs, bool training) = 0;
  /// For `train.loss: model`.
  virtual at::Tensor own_loss(const Tensors& outputs, const Tensors& targets);
  /// Called once a step no longer needs its graph: makes buffers() hold what forward() has left.
  virtual void settle() {}

  /// Those that are trained, a tied one under its first name alone.
  [[nodiscard]] NamedTensors parameters() const;
  [[nodiscard]] const NamedTensors& buffers() const { return buffers_; }
  /// PyTorch's state_dict.
  [[nodiscard]] NamedTensors state() const { return joined(weights_, buffers_); }
  [[nodiscard]] std::set<std::string> buffer_names() const;
  /// Whether a buffer holds infinities on purpose, as an attention mask does.
  [[nodiscard]] bool is_mask(const std::string& buffer) const { return masks_.contains(buffer); }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  void freeze(const std::vector<std::string>& patterns);
  /// Loads what `start` asks for, and returns warnings.
  [[nodiscard]] std::vector<std::string> load(const StartWeights& start) const;
  /// The outputs in evaluation mode for inputs of zeros. Leaves the model as it was.
  Tensors rehearse(const Setup& setup, Split split);

 protected:
  /// For the tensors of a user's module, which must be on their device.
  void adopt_weight(const std::string& name, const at::Tensor& tensor);
  void adopt_buffer(const std::string& name, const at::Tensor& tensor);

  NamedTensors weights_;  ///< All parameters, under all their names.
  NamedTensors buffers_;
  std::vector<std::string> warnings_;

 private:
  std::set<std::string> masks_;
};

/// Makes the config's model, checks that it fits the data, and fills in `setup.outputs`.
std::unique_ptr<Model> make_model(Setup& setup, at::Device device);

/// A batch of zeros for some columns.
Tensors zeros_for(const Setup& setup, Split split, Range columns, at::Device device);
/// The shapes of one sample.
std::vector<Shape> sample_shapes(const Tensors& batches);

}  // namespace shardtrain
