#include "worker/trainer.hpp"

#include <ATen/core/grad_mode.h>

#include <cmath>

#include "common/clock.hpp"
#include "common/random.hpp"
#include "common/weights.hpp"
#include "worker/learning_rate.hpp"
#include "worker/mpi/joint_exchange.hpp"
#include "worker/objective.hpp"
#include "worker/runtime.hpp"

namespace shardtrain {

Trainer::Trainer(Setup setup, at::Device device, Group& group)
    : setup_(std::move(setup)),
      device_(device),
      model_(setup_.network(), device),
      optimizer_(setup_.config.train, model_.parameters()),
      exchange_(make_exchange(setup_, group, model_, optimizer_)),
      batch_maker_(setup_, device),
      feed_(setup_) {}

Trainer::Outcome Trainer::run(const Task& task, const Stretch& samples, const TaskFiles& files,
                              const std::vector<Stretch>& upcoming, const OnProgress& on_progress) {
  const Stopwatch clock;
  const bool trains = task.kind != TaskKind::validate;
  feed_.begin(samples, upcoming);
  load_start(task, files);
  if (task.kind == TaskKind::trial) save(files.output, model_.state());
  if (trains) exchange_->begin(task, files);

  const Batches batches(samples.stream.size(setup_), setup_.config.train.batch_size);
  Range steps = task.samples.steps(setup_);
  Scorekeeper scores(steps.first);
  const auto vouch = [&] {
    scores.fetch();
    require_finite_weights();
  };
  for (int64_t step = steps.first; step < steps.last; ++step) {
    if (trains) {
      train_step(task, samples.stream, step, scores);
      if (exchange_->after_step(step, vouch)) steps.last = step + 1;
    } else if (batches.size(step) > 0) {
      validate_step(samples.stream, batches.size(step), scores);
    }
    on_progress(batches.start(step + 1) - samples.positions.first);
  }
  feed_.end();

  if (task.kind == TaskKind::train) {
    vouch();
    exchange_->end(steps.last, files);
    save_outcome(task, files);
  }
  Tally tally = scores.fetch();
  tally.seconds = clock.seconds();
  tally.data_wait_seconds = feed_.waited_seconds();
  return {tally, steps.last};
}

void Trainer::load_start(const Task& task, const TaskFiles& files) {
  const fs::path weights =
      files.weights.empty() ? fs::path(setup_.config.model.weights.value_or("")) : files.weights;
  if (weights.empty()) {
    model_.initialise(setup_.config.train.seed);
  } else {
    load_tensors(weights, model_.state());
  }
  if (task.kind == TaskKind::validate) return;
  if (files.optimizer_state.empty()) {
    optimizer_.reset();
  } else {
    load_tensors(files.optimizer_state, optimizer_.state());
  }
}

void Trainer::save(const fs::path& path, NamedTensors tensors) const {
  if (path.empty()) return;
  save_tensors(path, std::move(tensors),
               {{"format", "pt"}, {buffers_key, Json(model_.buffer_names()).dump()}});
}

void Trainer::save_outcome(const Task& task, const TaskFiles& files) const {
  const MergeConfig& merge = setup_.config.merge;
  const bool with_state =
      task.joint ? merge.shares_optimizer_state() : merge.optimizer_state != OptimizerStateRule::reset;
  save(files.output, with_state ? joined(model_.state(), optimizer_.state()) : model_.state());
  save(files.optimizer_state_output, optimizer_.state());
}

Batch Trainer::next_batch(const Stream& stream, int64_t size) {
  return batch_maker_.make(stream.split, feed_.next(size), size);
}

void Trainer::validate_step(const Stream& stream, int64_t size, Scorekeeper& scores) {
  const at::NoGradGuard no_gradients;
  const Loss loss = setup_.config.train.loss;
  const Batch batch = next_batch(stream, size);
  const at::Tensor output = model_.forward(batch.input, /*training=*/false);
  scores.add(size, batch_loss(loss, output, batch.target), batch_metric(loss, output, batch.target));
}

void Trainer::train_step(const Task& task, const Stream& stream, int64_t step, Scorekeeper& scores) {
  const TrainConfig& config = setup_.config.train;
  const Batches batches(stream.size(setup_), config.batch_size);
  std::optional<double> epoch_done;

  exchange_->before_backward(step);
  if (const int64_t size = batches.size(step); size > 0) {
    const Batch batch = next_batch(stream, size);
    seed_generator(device_, Random(config.seed, RandomUse::step, {stream.epoch, stream.shard, step}).next());
    const at::Tensor loss =
        batch_loss(config.loss, model_.forward(batch.input, /*training=*/true), batch.target);
    scores.add(size, loss);
    // Once NaN has spread to all ranks, nothing tells which one it came from.
    if (setup_.config.merge.mode == MergeMode::mpi_gradients) scores.fetch();
    loss.backward();
    epoch_done = static_cast<double>(batches.start(step)) / static_cast<double>(stream.size(setup_));
  }
  if (const std::optional<double> together = exchange_->after_backward()) epoch_done = together;
  if (epoch_done)
    optimizer_.step(
        learning_rate(config, task.earlier_steps + step, (stream.epoch + *epoch_done) / config.epochs));
}

void Trainer::require_finite_weights() const {
  for (const auto& [name, tensor] : model_.state()) {
    // The extremes carry any NaN or infinity, and are quicker to find than a mask.
    const auto [lowest, highest] = at::aminmax(tensor.detach());
    if (!std::isfinite(lowest.item<double>()) || !std::isfinite(highest.item<double>())) {
      throw DivergenceError("tensor {} is no longer finite", name);
    }
  }
}

}  // namespace shardtrain
