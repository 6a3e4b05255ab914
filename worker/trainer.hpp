#pragma once

#include "loader/feed.hpp"
#include "worker/batch_maker.hpp"
#include "worker/model.hpp"
#include "worker/optimizer.hpp"
#include "worker/task_runner.hpp"

namespace shardtrain {

/// Trains and validates one setup on one device. Each task starts from its files alone, so nothing that an
/// earlier task left here can change a result.
class Trainer {
 public:
  /// An empty path stands for no file.
  struct Files {
    fs::path weights;
    fs::path optimizer_state;
    fs::path output;
  };

  Trainer(Setup setup, at::Device device);

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] at::Device device() const { return device_; }
  Tally run(const Task& task, const Files& files, const std::vector<Stretch>& upcoming,
            const OnProgress& on_progress);

 private:
  void load_start(const Task& task, const Files& files);
  void save(const fs::path& path, bool with_optimizer_state) const;
  Tally run_batches(const Task& task, const OnProgress& on_progress);
  /// Returns the loss, which stays on the device.
  at::Tensor train_step(const Task& task, const Batch& batch, int64_t step, int64_t position);
  void require_finite_weights() const;

  Setup setup_;
  at::Device device_;
  Model model_;
  Optimizer optimizer_;
  BatchMaker batch_maker_;
  Feed feed_;
};

}  // namespace shardtrain
