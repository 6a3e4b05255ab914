#include "worker/train_alone.hpp"

#include <algorithm>
#include <iostream>

#include "averager/merge_files.hpp"
#include "common/interrupt.hpp"
#include "common/run/outputs.hpp"
#include "loader/survey.hpp"
#include "worker/task_runner.hpp"

namespace shardtrain {
namespace {

void say(const std::string& line) { std::cout << line << '\n' << std::flush; }

/// Runs `tasks` in turn. `later` is what the tasks after them will read.
std::vector<Result> run_tasks(const Run& run, TaskRunner& runner, const std::vector<Task>& tasks,
                              const std::vector<Stretch>& later) {
  run.store_tasks(tasks);
  std::vector<Stretch> reads;
  reads.reserve(tasks.size() + later.size());
  for (const Task& task : tasks) reads.push_back(task.samples);
  reads.insert(reads.end(), later.begin(), later.end());

  std::vector<Result> results;
  for (const Task& task : tasks) {
    const auto next = reads.begin() + std::ssize(results) + 1;
    const std::vector upcoming(next, next + std::min<std::ptrdiff_t>(reads.end() - next, most_upcoming));
    const std::string output = WorkDir::attempt_weights(task, std::format("alone-{}", run.claim().number()));
    try {
      results.push_back(runner.run(task, upcoming, output, [](int64_t) { throw_if_interrupted(); }));
    } catch (const Error& error) {
      const bool is_input =
          task.kind == TaskKind::trial && dynamic_cast<const InputError*>(&error) != nullptr;
      if (is_input) throw;
      throw Error("{} failed: {}", task.describe(), error.what());
    }
  }
  return results;
}

void train_round(Run& run, TaskRunner& runner) {
  const Stopwatch clock;
  const Round round = run.next_round();
  const std::vector<Result> trained =
      run_tasks(run, runner, round.training_tasks(), round.reads_after(TaskKind::train));
  merge_files(round.merge_request(trained), run.work().root());
  const std::vector<Result> validated =
      run_tasks(run, runner, round.validation_tasks(), round.reads_after(TaskKind::validate));
  run.commit(round.commit(trained, validated, clock.seconds(), /*retries=*/0));

  if (run.setup().config.merge.every) say(describe_merge(run.setup(), run.last_commit()));
  if (round.ends_epoch()) say(describe_epoch(run.setup(), run.last_commit()));
}

}  // namespace

void train_alone(const RunOptions& options) {
  const Setup setup = survey(options.read_config());
  options.check_files(setup);
  catch_interrupts();
  Run run(options.work, setup, options.fresh);
  say(describe_setup(run.setup()));
  for (const std::string& advice : advice_on(setup)) std::cerr << "warning: " + advice + "\n";
  for (const std::string& note : run.resume_notes()) say(note);

  if (run.has_work()) {
    TaskRunner runner(run.work(), /*slot=*/0);
    run.accept_trial(
        run_tasks(run, runner, {run.trial_task()}, run.next_round().reads_after(TaskKind::trial)).front());
    while (!run.is_finished()) train_round(run, runner);
  }
  run.export_model_to(options.output);
  say(describe_outcome(run.work(), run.last_commit()));
}

}  // namespace shardtrain
