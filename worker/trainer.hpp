#pragma once

#include <memory>

#include "loader/feed.hpp"
#include "worker/batch_maker.hpp"
#include "worker/exchange.hpp"
#include "worker/model.hpp"
#include "worker/optimizer.hpp"
#include "worker/scorekeeper.hpp"
#include "worker/task_runner.hpp"

namespace shardtrain {

/// Trains and validates one setup on one device, in every merge mode. Each task starts from its files alone,
/// so nothing that an earlier task left here can change a result.
class Trainer {
 public:
  struct Outcome {
    Tally tally;
    int64_t end_step = 0;
  };

  /// `group` must outlive this.
  Trainer(Setup setup, at::Device device, Group& group);

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] at::Device device() const { return device_; }
  /// Does this process's part of `task`, which reads `samples`.
  Outcome run(const Task& task, const Stretch& samples, const TaskFiles& files,
              const std::vector<Stretch>& upcoming, const OnProgress& on_progress);

 private:
  void load_start(const Task& task, const TaskFiles& files);
  void save(const fs::path& path, NamedTensors tensors) const;
  void save_outcome(const Task& task, const TaskFiles& files) const;
  Batch next_batch(const Stream& stream, int64_t size);
  void validate_step(const Stream& stream, int64_t size, Scorekeeper& scores);
  /// A shard that has no batch left takes part with none.
  void train_step(const Task& task, const Stream& stream, int64_t step, Scorekeeper& scores);
  void require_finite_weights() const;

  Setup setup_;
  at::Device device_;
  Model model_;
  Optimizer optimizer_;
  std::unique_ptr<Exchange> exchange_;
  BatchMaker batch_maker_;
  Feed feed_;
};

}  // namespace shardtrain
