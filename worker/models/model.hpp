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

  /// Sets a new model's initial weights, unless the model came with weights.
  virtual void initialise(int64_t /*seed*/) {}
  virtual Tensors forward(const Tensors& inputs, bool training) = 0;
  /// Returns the model's own loss, for `train.loss: model`.
  virtual at::Tensor own_loss(const Tensors& outputs, const Tensors& targets);
  /// Copies the values that forward() assigned into buffers(). The step must no longer need its graph.
  virtual void settle() {}

  /// Returns the trained parameters. A tied parameter appears only under its first name.
  [[nodiscard]] NamedTensors parameters() const;
  [[nodiscard]] const NamedTensors& buffers() const { return buffers_; }
  /// Returns the tensors of PyTorch's state_dict.
  [[nodiscard]] NamedTensors state() const { return joined(weights_, buffers_); }
  [[nodiscard]] std::set<std::string> buffer_names() const;
  /// Returns whether a buffer holds infinities on purpose, as an attention mask does.
  [[nodiscard]] bool is_mask(const std::string& buffer) const { return masks_.contains(buffer); }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  void freeze(const std::vector<std::string>& patterns);
  /// Loads what `start` asks for, and returns warnings.
  [[nodiscard]] std::vector<std::string> load(const StartWeights& start) const;
  /// Returns the outputs in evaluation mode for inputs of zeros, and leaves the model unchanged.
  Tensors rehearse(const Setup& setup, Split split);

 protected:
  /// These two functions register the tensors of a user's module, which must already be on their device.
  void adopt_weight(const std::string& name, const at::Tensor& tensor);
  void adopt_buffer(const std::string& name, const at::Tensor& tensor);

  NamedTensors weights_;  ///< Holds every parameter under each of its names.
  NamedTensors buffers_;
  std::vector<std::string> warnings_;

 private:
  std::set<std::string> masks_;
};

/// Makes the config's model, checks that it fits the data, and fills in `setup.outputs`.
std::unique_ptr<Model> make_model(Setup& setup, at::Device device);

/// Returns a batch of zeros for each of `columns`.
Tensors zeros_for(const Setup& setup, Split split, Range columns, at::Device device);
/// Returns each batch's shape without the sample axis.
std::vector<Shape> sample_shapes(const Tensors& batches);

}  // namespace shardtrain
