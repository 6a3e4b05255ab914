#pragma once

#include "common/network.hpp"
#include "worker/models/model.hpp"

namespace shardtrain {

/// Tensor names and results equal those of the same torch.nn.Sequential.
class LayerList : public Model {
 public:
  LayerList(const Network& network, at::Device device);

  /// Draws what PyTorch would after torch.manual_seed(seed), on any device.
  void initialise(int64_t seed) override;
  Tensors forward(const Tensors& inputs, bool training) override;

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
};

}  // namespace shardtrain
