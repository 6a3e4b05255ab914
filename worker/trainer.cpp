#include "worker/trainer.hpp"

#include <ATen/core/grad_mode.h>

#include <cmath>

#include "common/clock.hpp"
#include "common/random.hpp"
#include "common/weights.hpp"
#include "worker/learning_rate.hpp"
#include "worker/objective.hpp"
#include "worker/runtime.hpp"

namespace shardtrain {
namespace {

/// Sums losses and metrics. They are fetched many at a time, so that a step never waits for the device.
class Scorekeeper {
 public:
  explicit Scorekeeper(int64_t first_step) : first_step_(first_step) {}

  void add(int64_t samples, const at::Tensor& loss, const at::Tensor& metric = {}) {
    constexpr std::size_t steps_per_fetch = 128;
    sizes_.push_back(samples);
    losses_.push_back(loss);
    if (metric.defined()) metrics_.push_back(metric);
    if (sizes_.size() == steps_per_fetch) fetch();
  }

  Tally total() {
    fetch();
    return tally_;
  }

 private:
  static std::vector<double> take_values(std::vector<at::Tensor>& scalars) {
    if (scalars.empty()) return {};
    const at::Tensor values = at::stack(std::exchange(scalars, {})).to(at::kCPU, at::kDouble);
    return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
  }

  void fetch() {
    const std::vector<double> losses = take_values(losses_);
    const std::vector<double> metrics = take_values(metrics_);
    for (std::size_t i = 0; i < sizes_.size(); ++i, ++first_step_) {
      if (!std::isfinite(losses[i]))
        throw DivergenceError("the loss of batch {} is {}", first_step_ + 1, std::abs(losses[i]));
      const auto samples = static_cast<double>(sizes_[i]);
      tally_ += {.samples = sizes_[i],
                 .loss = losses[i] * samples,
                 .metric = metrics.empty() ? 0 : metrics[i] * samples};
    }
    sizes_.clear();
  }

  int64_t first_step_;  ///< Of those not yet fetched.
  std::vector<int64_t> sizes_;
  std::vector<at::Tensor> losses_;
  std::vector<at::Tensor> metrics_;
  Tally tally_;
};

}  // namespace

Trainer::Trainer(Setup setup, at::Device device)
    : setup_(std::move(setup)),
      device_(device),
      model_(setup_.network(), device),
      optimizer_(setup_.config.train, model_.parameters()),
      batch_maker_(setup_, device),
      feed_(setup_) {}

Tally Trainer::run(const Task& task, const Files& files, const std::vector<Stretch>& upcoming,
                   const OnProgress& on_progress) {
  const Stopwatch clock;
  feed_.begin(task.samples, upcoming);
  load_start(task, files);
  if (task.kind == TaskKind::trial) save(files.output, /*with_optimizer_state=*/false);

  Tally tally = run_batches(task, on_progress);
  feed_.end();

  if (task.kind == TaskKind::train) {
    require_finite_weights();
    save(files.output, setup_.config.merge.optimizer_state != OptimizerStateRule::reset);
  }
  tally.seconds = clock.seconds();
  tally.data_wait_seconds = feed_.waited_seconds();
  return tally;
}

void Trainer::load_start(const Task& task, const Files& files) {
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

void Trainer::save(const fs::path& path, bool with_optimizer_state) const {
  if (path.empty()) return;
  NamedTensors tensors = model_.state();
  if (with_optimizer_state)
    tensors.insert(tensors.end(), optimizer_.state().begin(), optimizer_.state().end());
  Json buffers = Json::array();
  for (const NamedTensor& buffer : model_.buffers()) buffers.push_back(buffer.name);
  save_tensors(path, std::move(tensors), {{"format", "pt"}, {buffers_key, buffers.dump()}});
}

Tally Trainer::run_batches(const Task& task, const OnProgress& on_progress) {
  const auto& [stream, positions] = task.samples;
  const TrainConfig& config = setup_.config.train;
  const Batches batches(stream.size(setup_), config.batch_size);
  const int64_t first_step = positions.first / config.batch_size;

  Scorekeeper scores(first_step);
  for (int64_t step = first_step; batches.start(step) < positions.last; ++step) {
    const int64_t size = batches.size(step);
    const Batch batch = batch_maker_.make(stream.split, feed_.next(size), size);
    if (task.kind == TaskKind::validate) {
      const at::NoGradGuard no_gradients;
      const at::Tensor output = model_.forward(batch.input, /*training=*/false);
      scores.add(size, batch_loss(config.loss, output, batch.target),
                 batch_metric(config.loss, output, batch.target));
    } else {
      scores.add(size, train_step(task, batch, step, batches.start(step)));
    }
    on_progress(batches.start(step + 1) - positions.first);
  }
  return scores.total();
}

at::Tensor Trainer::train_step(const Task& task, const Batch& batch, int64_t step, int64_t position) {
  const TrainConfig& config = setup_.config.train;
  const Stream& stream = task.samples.stream;
  seed_generator(device_, Random(config.seed, RandomUse::step, {stream.epoch, stream.shard, step}).next());

  const at::Tensor loss =
      batch_loss(config.loss, model_.forward(batch.input, /*training=*/true), batch.target);
  loss.backward();

  const double epochs_done =
      stream.epoch + static_cast<double>(position) / static_cast<double>(stream.size(setup_));
  optimizer_.step(learning_rate(config, task.earlier_steps + step, epochs_done / config.epochs));
  return loss.detach();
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
