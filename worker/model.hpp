#pragma once

#include <ATen/ATen.h>

#include <set>
#include <vector>

#include "common/network.hpp"
#include "worker/tensor_io.hpp"

namespace shardtrain {

/// A layer list on a device. Tensor names and results equal those of the same torch.nn.Sequential.
class Model {
 public:
  Model(const Network& network, at::Device device);

  /// Draws what PyTorch would after torch.manual_seed(seed), on any device.
  void initialise(int64_t seed);
  [[nodiscard]] at::Tensor forward(at::Tensor batch, bool training) const;

  [[nodiscard]] const NamedTensors& parameters() const { return parameters_; }
  [[nodiscard]] const NamedTensors& buffers() const { return buffers_; }
  [[nodiscard]] NamedTensors state() const { return joined(parameters_, buffers_); }
  [[nodiscard]] std::set<std::string> buffer_names() const;

 private:
  struct Stage : PlacedLayer {
    at::Tensor weights;
    at::Tensor biases;
    at::Tensor running_mean;
    at::Tensor running_var;
    at::Tensor batches_tracked;
    bool owns_input = false;  ///< Nothing else needs the input, so it may be overwritten.
  };

  /// Saves work without changing a result.
  void streamline();
  static at::Tensor apply(const Stage& stage, at::Tensor x, bool training);

  std::vector<Stage> stages_;
  Initialisation initialisation_;
  NamedTensors parameters_;
  NamedTensors buffers_;
};

}  // namespace shardtrain
