#pragma once

#include <torch/library.h>

namespace shardtrain {

/// While the result exists, LSTMs, GRUs and plain RNNs on such devices are adapted to cuDNN in two ways:
/// - Dropout is applied between calls for single layers. cuDNN's own dropout has a state that LibTorch
///   rebuilds after each seeding, which makes the host wait at every step.
/// - Each call's weights are moved into one buffer, once. cuDNN would otherwise copy them at every call.
[[nodiscard]] torch::Library override_recurrent_layers(c10::DeviceType device);

}  // namespace shardtrain
