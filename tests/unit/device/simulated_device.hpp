#pragma once

#include <c10/core/Device.h>

#include "tests/unit/device/timeline.hpp"

// A LibTorch backend that computes with the CPU's kernels, but has a GPU's rules: its tensors do not mix with
// the host's, and its work is queued on streams.
namespace shardtrain::simulated {

/// Installs the backend on the first call.
c10::Device device();
Timeline& timeline();

}  // namespace shardtrain::simulated
