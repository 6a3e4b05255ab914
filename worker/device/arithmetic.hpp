#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include "lib/config/train_config.hpp"

// Settings of LibTorch that trade bits for speed.
namespace shardtrain {

/// TF32 and cuDNN's autotuning, for the whole process.
void configure_gpu_libraries(const TrainConfig& config);

/// While it lives, this thread's operations choose their types as under torch.autocast.
class Autocast {
 public:
  Autocast(c10::DeviceType device, c10::ScalarType type, bool is_enabled);
  Autocast(Precision precision, c10::Device device);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType device_type_;
  c10::ScalarType outer_type_;
  bool was_enabled_;
};

/// While it lives, the CPU takes floats below 1e-38 for zero. Adam's moments decay to such values wherever
/// gradients stay zero, and each then costs some processors a hundred cycles.
class FlushedDenormals {
 public:
  FlushedDenormals();
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;
  ~FlushedDenormals();
};

}  // namespace shardtrain
