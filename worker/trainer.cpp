#include "worker/trainer.hpp"

#include <ATen/core/grad_mode.h>

#include <cmath>
#include <iostream>

#include "common/activity.hpp"
#include "common/checksum.hpp"
#include "common/interrupt.hpp"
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

TaskProgress Trainer::run(const Task& task, Stretch samples, const TaskFiles& files,
                          const std::vector<Stretch>& upcoming, const OnProgress& on_progress) {
  const Stopwatch clock;
  const Batches batches(samples.stream.size(setup_), setup_.config.train.batch_size);
  const Range steps = task.samples.steps(setup_);
  std::optional<PartialResult> partial = open_partial_result(files.partial, task);
  const TaskProgress start = partial ? partial->progress : TaskProgress{steps.first};
  samples.positions.first = batches.start(start.step);
  feed_.begin(samples, upcoming);
  if (partial) {
    load_tensors(partial->file, joined(model_.state(), optimizer_.state()));
    partial.reset();
    std::cerr << std::format("{}: continuing after batch {}\n", task.describe(), start.step);
  } else {
    load_start(task, files);
  }
  if (task.kind == TaskKind::trial) save(files.output, model_.state());
  if (task.kind != TaskKind::validate) exchange_->begin(task, files);

  Attempt attempt{
      task, files, on_progress, samples.stream, batches, {start.step, steps.last}, {start.step, start.tally},
      clock};
  try {
    run_steps(attempt);
    if (task.kind == TaskKind::train) vouch(attempt);
    attempt.scores.fetch();
  } catch (const DivergenceError& error) {
    const std::string extreme = feed_.extreme_before(batches.start(attempt.scores.next_step() + 1));
    throw DivergenceError("{}; {}", error.what(),
                          extreme.empty() ? "try a lower learning rate or train.clip_grad_norm"
                                          : "the likely cause is " + extreme);
  }
  feed_.end();
  if (task.kind == TaskKind::train) {
    exchange_->end(attempt.steps.last, files);
    save_outcome(task, files);
  }
  return progress_of(attempt);
}

void Trainer::load_start(const Task& task, const TaskFiles& files) {
  const fs::path weights =
      files.weights.empty() ? fs::path(setup_.config.model.weights.value_or("")) : files.weights;
  const bool needs_state = task.kind != TaskKind::validate;
  const bool has_state_within = needs_state && !weights.empty() && files.optimizer_state == weights;
  if (weights.empty()) {
    model_.initialise(setup_.config.train.seed);
  } else {
    load_tensors(open_verified(weights),
                 has_state_within ? joined(model_.state(), optimizer_.state()) : model_.state());
  }
  if (!needs_state || has_state_within) return;
  if (files.optimizer_state.empty()) {
    optimizer_.reset();
  } else {
    load_tensors(open_verified(files.optimizer_state), optimizer_.state());
  }
}

void Trainer::run_steps(Attempt& attempt) {
  Range& steps = attempt.steps;
  try {
    while (steps.size() > 0) {
      const int64_t step = steps.first;
      attempt.task.kind == TaskKind::validate ? validate_step(attempt) : train_step(attempt);
      ++steps.first;
      if (attempt.task.kind != TaskKind::validate && exchange_->after_step(step, [&] { vouch(attempt); }))
        steps.last = steps.first;
      note_activity();
      if (steps.size() > 0 && report_progress(attempt)) save_partial_result(attempt);
    }
  } catch (const Interrupted&) {
    save_partial_result(attempt);
    throw;
  } catch (const Paused&) {
    save_partial_result(attempt);
    throw;
  }
}

bool Trainer::report_progress(const Attempt& attempt) const {
  const Batches& batches = attempt.batches;
  return attempt.on_progress(batches.start(attempt.steps.first) -
                             batches.start(attempt.task.samples.steps(setup_).first));
}

Batch Trainer::next_batch(const Attempt& attempt) {
  const int64_t step = attempt.steps.first;
  const int64_t size = attempt.batches.size(step);
  auto while_waiting = [&, seen = activity_count.load()]() mutable {
    throw_if_interrupted();
    if (std::exchange(seen, activity_count) != activity_count) (void)report_progress(attempt);
  };
  try {
    return batch_maker_.make(attempt.stream.split, feed_.next(size, while_waiting), size);
  } catch (const NonFiniteDataError& error) {
    throw NonFiniteDataError("batch {}: {}", step + 1, error.what());
  }
}

void Trainer::validate_step(Attempt& attempt) {
  const int64_t size = attempt.batches.size(attempt.steps.first);
  if (size == 0) return;
  const at::NoGradGuard no_gradients;
  const Loss loss = setup_.config.train.loss;
  const Batch batch = next_batch(attempt);
  const at::Tensor output = model_.forward(batch.input, /*training=*/false);
  attempt.scores.add(size, batch_loss(loss, output, batch.target), batch_metric(loss, output, batch.target));
}

void Trainer::train_step(Attempt& attempt) {
  const TrainConfig& config = setup_.config.train;
  const Stream& stream = attempt.stream;
  const int64_t step = attempt.steps.first;
  std::optional<double> epoch_done;

  exchange_->before_backward(step);
  if (const int64_t size = attempt.batches.size(step); size > 0) {
    const Batch batch = next_batch(attempt);
    seed_generator(device_, Random(config.seed, RandomUse::step, {stream.epoch, stream.shard, step}).next());
    const at::Tensor loss =
        batch_loss(config.loss, model_.forward(batch.input, /*training=*/true), batch.target);
    attempt.scores.add(size, loss);
    // Once NaN has spread to all ranks, nothing tells which one it came from.
    if (setup_.config.merge.mode == MergeMode::mpi_gradients) attempt.scores.fetch();
    loss.backward();
    epoch_done = static_cast<double>(attempt.batches.start(step)) / static_cast<double>(stream.size(setup_));
  }
  if (const std::optional<double> together = exchange_->after_backward()) epoch_done = together;
  if (epoch_done)
    optimizer_.step(learning_rate(config, attempt.task.earlier_steps + step,
                                  (stream.epoch + *epoch_done) / config.epochs));
}

void Trainer::vouch(Attempt& attempt) const {
  attempt.scores.fetch();
  for (const auto& [name, tensor] : joined(model_.state(), optimizer_.state())) {
    // The extremes carry any NaN or infinity, and are quicker to find than a mask.
    const auto [lowest, highest] = at::aminmax(tensor.detach());
    if (!std::isfinite(lowest.item<double>()) || !std::isfinite(highest.item<double>()))
      throw DivergenceError("tensor {} is no longer finite after batch {}", name, attempt.steps.first);
  }
}

TaskProgress Trainer::progress_of(Attempt& attempt) const {
  Tally tally = attempt.scores.fetch();
  tally += {.seconds = attempt.clock.seconds(), .data_wait_seconds = feed_.waited_seconds()};
  return {attempt.steps.first, tally};
}

void Trainer::save(const fs::path& path, NamedTensors tensors, Metadata metadata) const {
  if (path.empty()) return;
  metadata.insert({{"format", "pt"}, {buffers_key, Json(model_.buffer_names()).dump()}});
  save_tensors(path, std::move(tensors), metadata);
}

void Trainer::save_partial_result(Attempt& attempt) const {
  if (attempt.files.partial.empty()) return;
  vouch(attempt);
  save(attempt.files.partial, joined(model_.state(), optimizer_.state()),
       describe_progress(attempt.task, progress_of(attempt)));
}

void Trainer::save_outcome(const Task& task, const TaskFiles& files) const {
  const MergeConfig& merge = setup_.config.merge;
  const bool with_state =
      task.joint ? merge.shares_optimizer_state() : merge.optimizer_state != OptimizerStateRule::reset;
  save(files.output, with_state ? joined(model_.state(), optimizer_.state()) : model_.state());
  save(files.optimizer_state_output, optimizer_.state());
  if (std::error_code none; !files.partial.empty()) fs::remove(files.partial, none);
}

}  // namespace shardtrain
