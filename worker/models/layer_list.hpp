#pragma once

#include "lib/plan/network.hpp"
#include "worker/models/model.hpp"
#include "worker/models/operations.hpp"

namespace shardtrain {

/// A model whose tensor names and results equal those of the equivalent torch.nn.Sequential.
class LayerList : public Model {
 public:
  LayerList(const Network& network, at::Device device);

  /// Draws the weights that PyTorch would draw after torch.manual_seed(seed), on any device.
  void initialise(int64_t seed) override;
  Tensors forward(const Tensors& inputs, bool training) override;

 private:
  std::vector<Stage> stages_;
  std::vector<Operation> operations_;
  Initialisation initialisation_;
};

}  // namespace shardtrain
