#include "tests/simulation/training.hpp"

#include "averager/dense/merge_parts.hpp"
#include "lib/base/activity.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/plan/sample_order.hpp"
#include "lib/plan/shard_plan.hpp"
#include "lib/run/commit.hpp"
#include "lib/weights/checksum.hpp"
#include "tests/simulation/kernel.hpp"
#include "worker/serve/partial_result.hpp"

namespace shardtrain::simulation {
namespace {

struct Model {
  static constexpr int64_t size = 4;
  using Values = std::array<float, size>;
  static inline const std::string weight_name = "weight";
  static inline const std::string momentum_name = "optimizer/weight/momentum";

  Values weight{};
  Values momentum{};

  static Values load(const TensorFile& file, const std::string& name) {
    Values values{};
    const TensorEntry& tensor = file.require({name, ElementType::f32, {size}}, "the model");
    file.file().read(tensor.offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  void save(const fs::path& path, const Metadata& metadata = {}) const {
    WeightsWriter file(
        path, {{weight_name, ElementType::f32, {size}}, {momentum_name, ElementType::f32, {size}}}, metadata);
    file.append(std::as_bytes(std::span(this, 1)));
    file.publish();
  }

  void learn(int64_t sample) {
    for (int64_t i = 0; i < size; ++i) {
      momentum[i] = 0.9F * momentum[i] + static_cast<float>((sample + 1) * (i + 1));
      weight[i] = 0.99F * weight[i] + momentum[i];
    }
  }
};

}  // namespace

Result Training::run(const Task& task, const std::string& output, const OnProgress& on_progress) {
  Result result = Result::of(task);
  if (task.yields_weights()) result.weights = output;
  if (task.merge) {
    merge_part(*task.merge, work_.root(), work_ / output, [&] {
      note_activity();
      on_progress(0);
    });
    return result;
  }
  if (task.setup != setup_name_) setup_ = read_setup(work_, task.setup);
  setup_name_ = task.setup;
  task.check(setup_);
  result.tally = run_batches(task, result.weights, on_progress);
  return result;
}

Tally Training::run_batches(const Task& task, const std::string& output,
                            const OnProgress& on_progress) const {
  const bool trains = task.kind == TaskKind::train;
  const fs::path partial_file = trains ? work_ / WorkDir::partial_result(task) : fs::path();
  const Range steps = task.samples.steps(setup_);
  TaskProgress progress{steps.first, {.scores = {{.hits = std::vector<double>(setup_.train.samples())}}}};
  Model model;
  if (const std::optional<PartialResult> partial = open_partial_result(partial_file, task)) {
    model = {Model::load(partial->file, Model::weight_name),
             Model::load(partial->file, Model::momentum_name)};
    progress = partial->progress;
  } else {
    if (!task.weights.empty())
      model.weight = Model::load(open_verified(work_ / task.weights), Model::weight_name);
    if (!task.optimizer_state.empty())
      model.momentum = Model::load(open_verified(work_ / task.optimizer_state), Model::momentum_name);
  }
  const auto save_partial = [&] {
    if (trains) model.save(partial_file, describe_progress(task, progress));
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
  }
  if (!output.empty()) model.save(work_ / output);
  if (!trains) tally.scores.clear();
  return tally;
}

}  // namespace shardtrain::simulation
