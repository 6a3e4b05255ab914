// This file is the entry point of libshardtrain-torch.so.
#include <ATen/Parallel.h>
#include <torch/version.h>

#include "worker/device/runtime.hpp"
#include "worker/serve/process_group.hpp"
#include "worker/serve/torch_backend.hpp"
#include "worker/train/predict.hpp"
#include "worker/train/trainer.hpp"

namespace shardtrain {
namespace {

void require_gpu(int slot) { choose_device("cuda", slot); }

std::unique_ptr<Learner> make_trainer(Setup setup, int slot, ProcessGroup& group) try {
  keep_freed_memory();
  at::set_num_threads(setup.config.launch.threads.value_or(1));
  const at::Device device = choose_device(setup.config.launch.device, slot);
  return std::make_unique<Trainer>(std::move(setup), device, group);
} catch (const c10::Error& error) {
  throw model_error(error);
}

}  // namespace

extern "C" const TorchBackend shardtrain_torch_entry{TORCH_VERSION, require_gpu, make_trainer, predict};

}  // namespace shardtrain
