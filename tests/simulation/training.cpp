#include "tests/simulation/training.hpp"

#include <cstring>

#include "lib/base/activity.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/plan/sample_order.hpp"
#include "lib/plan/shard_plan.hpp"
#include "lib/run/commit.hpp"
#include "tests/simulation/kernel.hpp"

namespace shardtrain::simulation {
namespace {

struct Model {
  static constexpr int64_t size = 1024;  // Smaller tensors are never quantized.
  using Values = std::array<float, size>;
  static inline const std::string weight_name = "weight";
  static inline const std::string momentum_name = "optimizer/weight/momentum_buffer";

  Values weight{};
  Values momentum{};

  static Values load(const HostWeights& weights, const std::string& name) {
    Values values{};
    (void)weights.entries().require({name, ElementType::f32, {size}}, "the model");
    std::memcpy(values.data(), weights.find(name)->bytes.data(), sizeof values);
    return values;
  }

  [[nodiscard]] HostWeights snapshot() const {
    const auto copy = std::make_shared<const Model>(*this);
    HostWeights weights;
    weights.add({{weight_name, ElementType::f32, {size}}, std::as_bytes(std::span(copy->weight)), copy});
    weights.add({{momentum_name, ElementType::f32, {size}}, std::as_bytes(std::span(copy->momentum)), copy});
    return weights;
  }

  void learn(int64_t sample) {
    for (int64_t i = 0; i < size; ++i) {
      momentum[i] = 0.9F * momentum[i] + static_cast<float>((sample + 1) * (i + 1));
      weight[i] = 0.99F * weight[i] + momentum[i];
    }
  }
};

}  // namespace

Result Training::run(const Task& task, const std::string& output, const OnProgress& on_progress,
                     const DeferWrite& defer) {
  Result result = Result::of(task);
  if (task.yields_weights()) result.weights = output;
  merger_.note(task);
  if (task.merge) {
    merger_.merge(*task.merge, work_ / output, [&] {
      note_activity();
      on_progress(0);
    });
    return result;
  }
  if (task.setup != setup_name_) setup_ = read_setup(work_, task.setup);
  setup_name_ = task.setup;
  task.check(setup_);
  const auto path = [&](const std::string& name) { return name.empty() ? fs::path() : work_ / name; };
  TaskFiles files{.weights = path(task.weights),
                  .optimizer_state = path(task.optimizer_state),
                  .output = path(result.weights),
                  .start = start_};
  if (task.kind == TaskKind::train) {
    files.partial = work_ / WorkDir::partial_result(task);
    files.compression = compression_for(setup_, task.samples.stream, task.samples.steps(setup_).first);
    files.defer = defer;
  }
  result.tally = run_batches(task, files, on_progress);
  return result;
}

namespace {

HostWeights optimizer_state_of(const TaskFiles& files) {
  return files.optimizer_state == files.weights ? *files.start : files.read_optimizer_state();
}

}  // namespace

Tally Training::run_batches(const Task& task, const TaskFiles& files, const OnProgress& on_progress) const {
  const bool trains = task.kind == TaskKind::train;
  const Range steps = task.samples.steps(setup_);
  TaskProgress progress{steps.first, {.scores = {{.hits = std::vector<double>(setup_.train.samples())}}}};
  Model model;
  const HostWeights& start = files.read_start(files.optimizer_state == files.weights);
  if (const std::optional<PartialResult> partial = files.read_partial(task)) {
    model = {Model::load(partial->weights, Model::weight_name),
             Model::load(partial->weights, Model::momentum_name)};
    progress = partial->progress;
  } else {
    if (!task.weights.empty()) model.weight = Model::load(start, Model::weight_name);
    if (!task.optimizer_state.empty())
      model.momentum = Model::load(optimizer_state_of(files), Model::momentum_name);
  }
  const auto save_partial = [&] {
    if (trains) files.save_partial(task, model.snapshot(), progress);
  };

  const SampleOrder order(setup_, task.samples.stream);
  const Batches batches(task.samples.stream.size(setup_), setup_.config.train.batch_size);
  Tally& tally = progress.tally;
  try {
    while (progress.step < steps.last) {
      sleep(batch_seconds_);
      for (const int64_t sample :
           order.samples({batches.start(progress.step), batches.start(progress.step + 1)})) {
        if (trains) model.learn(sample);
        tally.loss += trains ? 1 : model.weight[0];
        ++tally.samples;
        ++tally.scores[0].hits[sample];
      }
      ++progress.step;
      tally.seconds += batch_seconds_;
      note_activity();
      if (on_progress(tally.samples)) save_partial();
    }
  } catch (const Interrupted&) {
    save_partial();
    throw;
  } catch (const Paused&) {
    save_partial();
    throw;
  } catch (const HandedOver&) {
    files.hand_over(task, model.snapshot(), progress);
    throw;
  }
  files.save_result(model.snapshot(), tally.seconds);
  if (!trains) tally.scores.clear();
  return tally;
}

}  // namespace shardtrain::simulation
