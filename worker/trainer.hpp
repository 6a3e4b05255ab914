#pragma once

#include <memory>

#include "common/clock.hpp"
#include "loader/feed.hpp"
#include "worker/batch_maker.hpp"
#include "worker/exchange.hpp"
#include "worker/model.hpp"
#include "worker/optimizer.hpp"
#include "worker/partial_result.hpp"
#include "worker/scorekeeper.hpp"
#include "worker/task_runner.hpp"

namespace shardtrain {

/// Trains and validates one setup on one device, in every merge mode. Each task starts from its files alone,
/// so nothing that an earlier task left here can change a result.
class Trainer {
 public:
  /// `group` must outlive this.
  Trainer(Setup setup, at::Device device, Group& group);

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] at::Device device() const { return device_; }
  /// Does this process's part of `task`, which reads `samples`.
  TaskProgress run(const Task& task, Stretch samples, const TaskFiles& files,
                   const std::vector<Stretch>& upcoming, const OnProgress& on_progress);

 private:
  /// A task under way.
  struct Attempt {
    const Task& task;
    const TaskFiles& files;
    const OnProgress& on_progress;
    Stream stream;
    Batches batches;
    Range steps;  ///< Those that are left.
    Scorekeeper scores;
    Stopwatch clock;
  };

  void load_start(const Task& task, const TaskFiles& files);
  void run_steps(Attempt& attempt);
  /// Returns whether a partial result is due.
  [[nodiscard]] bool report_progress(const Attempt& attempt) const;
  Batch next_batch(const Attempt& attempt);
  void validate_step(Attempt& attempt);
  /// A shard that has no batch left takes part with none.
  void train_step(Attempt& attempt);
  /// Throws a DivergenceError unless all losses and weights so far are finite.
  void vouch(Attempt& attempt) const;
  TaskProgress progress_of(Attempt& attempt) const;
  void save(const fs::path& path, NamedTensors tensors, Metadata metadata = {}) const;
  void save_partial_result(Attempt& attempt) const;
  void save_outcome(const Task& task, const TaskFiles& files) const;

  Setup setup_;
  at::Device device_;
  Model model_;
  Optimizer optimizer_;
  std::unique_ptr<Exchange> exchange_;
  BatchMaker batch_maker_;
  Feed feed_;
};

}  // namespace shardtrain
