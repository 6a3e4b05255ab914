#include "worker/serve/task_runner.hpp"

#include "lib/base/activity.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/loader/probe.hpp"
#include "lib/loader/read_plan.hpp"
#include "lib/loader/statistics.hpp"
#include "lib/run/commit.hpp"
#include "worker/serve/command_learner.hpp"
#include "worker/serve/process_group.hpp"
#include "worker/serve/script_learner.hpp"
#include "worker/serve/torch_backend.hpp"

namespace shardtrain {
namespace {

/// Returns whether the task's weights go into the run. A rerun by hand has an absolute output, and does not.
bool publishes(const Task& task, const std::string& output) {
  return task.kind == TaskKind::train && !output.empty() && fs::path(output).is_relative();
}

bool is_about_bad_numbers(const Error& error) {
  return Failure::of(error).kind == FailureKind::divergence ||
         dynamic_cast<const NonFiniteDataError*>(&error) != nullptr;
}

Result run_merge(PartMerger& merger, const WorkDir& work, const Task& task, const std::string& output,
                 const OnProgress& on_progress) {
  const Stopwatch clock;
  merger.merge(task.merge.value(), output.empty() ? fs::path() : work / output, [&] {
    note_activity();
    on_progress(0);
  });
  Result result = Result::of(task);
  result.tally.seconds = clock.seconds();
  result.weights = output;
  return result;
}

Result run_script(const WorkDir& work, const Task& task, const OnProgress& on_progress) {
  const Command script{.words = {"/bin/bash", work / task.script.value().file},
                       .stop_signal = SIGTERM,
                       .orphan_signal = SIGTERM,
                       .shares_errors = true};
  const CommandOutcome outcome = RunningCommand(script, Seconds::max()).finish([&] {
    note_activity();  // A script tells nothing of its progress, so it counts as active while it runs.
    on_progress(0);
  });
  if (!outcome.is_success()) {
    sleep_interruptibly(Seconds(0.1));  // A preemption may have reached the script before this process.
    const int code = outcome.status.code;
    // A shell passes on its command's fatal signal as a status above 128.
    throw Error("{}",
                (code > 128 && code <= 128 + SIGRTMAX ? ExitStatus{.signal = code - 128} : outcome.status)
                    .describe());
  }
  Result result = Result::of(task);
  result.details = ScriptResult{outcome.output};
  return result;
}

}  // namespace

TaskRunner::TaskRunner(WorkDir work, int slot, ProcessGroup& group, double startup_timeout)
    : work_(std::move(work)), slot_(slot), group_(&group), startup_timeout_(startup_timeout) {}

TaskRunner::~TaskRunner() = default;

void TaskRunner::start_script(const WorkerConfig& config) {
  script_ = std::make_unique<ScriptProcess>(config);
}

Result TaskRunner::run(const Task& task, const std::vector<SampleRange>& upcoming, const std::string& output,
                       const OnProgress& on_progress, const DeferWrite& defer) {
  merger_.note(task);
  if (task.merge) return run_merge(merger_, work_, task, output, on_progress);
  if (task.script) return run_script(work_, task, on_progress);
  try {
    Learner& learner = learner_for(task, on_progress);
    setup_name_.clear();
    task.check(learner.setup());
    return run_part(learner, task, upcoming, task.yields_weights() ? output : "", on_progress, defer);
  } catch (const HandedOver&) {
    setup_name_ = task.setup;
    throw;
  } catch (const ModelError& error) {
    Failure{task.kind == TaskKind::trial ? FailureKind::input : FailureKind::other, error.what()}.raise();
  }
}

Learner& TaskRunner::learner_for(const Task& task, const OnProgress& on_progress) {
  // A trial must see the files as they are now, and HDF5 may not be safe beside an old trainer's reader
  // thread.
  if (task.setup == setup_name_ && task.kind != TaskKind::trial) return *learner_;
  setup_name_.clear();
  learner_.reset();
  Setup setup = read_setup(work_, task.setup);
  if (!setup.train.columns.empty() && has_appeared(work_.data_versions()))
    setup.versions = read_json(work_.data_versions());
  const bool is_script = setup.config.script() != nullptr;
  if (!is_script) script_.reset();
  if (setup.config.worker && !is_script)
    return *(learner_ = std::make_unique<CommandLearner>(std::move(setup), slot_));

  if (!setup.train.columns.empty()) require_room_for_buffers(setup, host_memory(), host_name());
  if (auto& script = setup.config.model.torchscript)
    script = work_ / WorkDir::model_file(setup.model_checksum);
  if (setup.lacks_statistics()) setup.statistics = measure_columns(setup, [&] { on_progress(0); });
  if (is_script) {
    const ScriptLearner::Host host{work_.root(), slot_, startup_timeout_, &script_};
    return *(learner_ = std::make_unique<ScriptLearner>(std::move(setup), host));
  }
  return *(learner_ = torch_backend().make_trainer(std::move(setup), slot_, *group_));
}

TaskFiles TaskRunner::name_files(const Setup& setup, const Task& task, const std::string& output,
                                 Result& result) const {
  const MergeConfig& merge = setup.config.merge;
  const int rank = group_->rank();
  const auto path = [&](const std::string& name) { return name.empty() ? fs::path() : work_ / name; };
  if (rank == 0) result.weights = output;
  TaskFiles files{.weights = path(task.weights),
                  .optimizer_state = path(task.optimizer_state),
                  .output = path(result.weights)};
  if (const auto& joint = task.joint) {
    if (!joint->shard_states.empty()) files.optimizer_state = path(joint->shard_states[rank]);
    files.outer_state = path(joint->outer_state);
  } else {
    files.start = start_;
  }
  if (fs::path(output).is_absolute()) {
    files.checksum = Checksum::whole;
  } else if (task.kind == TaskKind::epoch_end) {
    files.compression.emplace();
  }
  if (!publishes(task, output)) return files;

  if (!task.joint) {
    files.partial = work_ / WorkDir::partial_result(task);
    files.compression = compression_for(setup, task.samples.stream, task.samples.steps(setup).first);
    files.is_output_committed = merge.optimizer_state == OptimizerStateRule::keep;
    return files;
  }
  if (rank == 0) files.compression.emplace();
  auto& training = std::get<TrainingResult>(result.details);
  if (merge.has_outer_state(group_->size())) training.outer_state = WorkDir::attempt_outer_state(output);
  files.outer_state_output = path(training.outer_state);
  if (!merge.shares_optimizer_state() && merge.optimizer_state == OptimizerStateRule::keep)
    files.optimizer_state_output =
        path(training.shard_states.emplace_back(WorkDir::attempt_shard_state(output, rank)));
  return files;
}

Result TaskRunner::run_part(Learner& learner, const Task& task, const std::vector<SampleRange>& upcoming,
                            const std::string& output, const OnProgress& on_progress,
                            const DeferWrite& defer) {
  const Setup& setup = learner.setup();
  const int rank = group_->rank();
  Result result = Result::of(task);
  auto* const trial = std::get_if<TrialResult>(&result.details);
  auto* const training = std::get_if<TrainingResult>(&result.details);
  if (trial != nullptr && rank == 0) trial->data_fingerprint = fingerprint_data(setup);
  TaskFiles files = name_files(setup, task, output, result);
  if (!files.partial.empty()) files.defer = defer;

  std::vector<SampleRange> later = upcoming;
  if (task.joint) {
    std::erase_if(later, [&](const SampleRange& range) { return range.stream.shards != group_->size(); });
    for (SampleRange& range : later) range = range.of_shard(setup, rank);
  }
  try {
    const TaskProgress end = learner.run(task, task.joint ? task.samples.of_shard(setup, rank) : task.samples,
                                         files, later, on_progress);
    result.tally = end.tally;
    if (training != nullptr) training->end_step = end.step;
    learner.complete(result);
    setup_name_ = task.setup;
  } catch (const Error& error) {
    const bool may_skip =
        setup.config.merge.skips_bad_shards() && (task.kind == TaskKind::trial || publishes(task, output));
    if (!may_skip || !is_about_bad_numbers(error)) throw;
    if (training != nullptr) {
      training->fault = error.what();
      result.weights.clear();
    }
  }
  result.device = learner.device();
  if (trial != nullptr || setup.config.worker) result.warnings = learner.warnings();
  if (trial != nullptr) {
    trial->statistics = setup.statistics;
    trial->gpus = learner.gpus();
    if (!setup.config.worker) trial->libtorch = torch_backend().libtorch_version;
  }
  return result;
}

}  // namespace shardtrain
