#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include "lib/config/train_config.hpp"

// These settings of LibTorch trade precision for speed.
namespace shardtrain {

/// Configures TF32 and cuDNN's autotuning for the whole process.
void configure_gpu_libraries(const TrainConfig& config);

/// While this object exists, the thread's operations choose their types as under torch.autocast.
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

/// While this object exists, the CPU treats floats below 1e-38 as zero. Adam's moments decay to such values
/// wherever gradients stay zero, and each one then costs some processors a hundred cycles.
class FlushedDenormals {
 public:
  FlushedDenormals();
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;
  ~FlushedDenormals();
};

}  // namespace shardtrain
