#include "worker/train_alone.hpp"

#include <algorithm>
#include <iostream>

#include "averager/merge_files.hpp"
#include "common/interrupt.hpp"
#include "common/run/outputs.hpp"
#include "common/run/play_round.hpp"
#include "common/text.hpp"
#include "loader/advice.hpp"
#include "loader/survey.hpp"
#include "worker/mpi/leader.hpp"

namespace shardtrain {
namespace {

void say(const std::string& line) { std::cout << line << '\n' << std::flush; }
void show_warning(const std::string& line) { std::cerr << "warning: " + line + "\n"; }

class OwnHands : public Hands {
 public:
  OwnHands(Run& run, Group& group)
      : run_(&run),
        leader_(group, run.work(),
                {run.setup().config.launch.file_grace, run.setup().config.launch.worker_timeout}) {}

  std::vector<Result> run(const std::vector<Task>& tasks, std::vector<Stretch> later) override {
    run_->tidy_up();
    run_->store_tasks(tasks);
    std::vector<Stretch> reads(tasks.size());
    std::ranges::transform(tasks, reads.begin(), &Task::samples);
    reads.insert(reads.end(), later.begin(), later.end());

    std::vector<Result> results;
    for (const Task& task : tasks) {
      const auto next = reads.begin() + std::ssize(results) + 1;
      results.push_back(
          run_one(task, {next, next + std::min<std::ptrdiff_t>(reads.end() - next, most_upcoming)}));
    }
    return results;
  }

  void merge(const MergeRequest& request) override { merge_files(request, run_->work().root()); }
  void warn(const std::string& message) override { show_warning(message); }

 private:
  Result run_one(const Task& task, const std::vector<Stretch>& upcoming) {
    const std::string attempt = std::format("alone-{}", run_->claim().number());
    const std::string output = WorkDir::attempt_weights(task, attempt);
    try {
      const Result result =
          leader_.run(task, upcoming, output, [&, since_save = Stopwatch()](int64_t) mutable {
            throw_if_interrupted();
            return !task.joint &&
                   (since_save.lap(run_->setup().config.launch.seconds_between_saves()) || take_warning());
          });
      write_text(run_->work() / WorkDir::attempt_result(task, attempt), seal(result), Durability::cached);
      return result;
    } catch (const std::exception& error) {
      const Failure failure = Failure::of(error);
      if (task.kind == TaskKind::trial && failure.kind == FailureKind::input) throw;
      throw Error("{} failed: {}", task.describe(), failure.message);
    }
  }

  Run* run_;
  Leader leader_;
};

/// The config, with the shards and the merge mode that this group can do.
ConfigFile config_for(const RunOptions& options, const Group& group) {
  const ConfigFile typed = options.read_config();
  const Config& config = typed.config();
  const std::string origin = "the MPI launcher";
  if (config.worker && group.is_connected())
    typed.at("worker").fail("worker.command hands back files, so it cannot be an MPI rank");
  // One process has no ranks to merge with, and merging files gives the same bits.
  if (!group.is_connected() && config.merge.mode != MergeMode::mpi_gradients)
    return options.read_config({{"merge.mode", "files", origin}});

  if (const ConfigNode& shards = typed.at("train.shards"); config.train.shards != group.size()) {
    if (shards.origin.starts_with("--")) {
      shards.fail("the ranks are the shards, so expected {}, found {}; start as many with `mpirun -n {}`",
                  group.size(), config.train.shards, config.train.shards);
    }
    if (config.train.shards > 1)
      show_warning(std::format("the ranks are the shards: {}, not train.shards' {}", group.size(),
                               config.train.shards));
  }
  std::vector<Override> forced{{"train.shards", std::to_string(group.size()), origin}};
  if (!config.merge.uses_mpi()) {
    const bool is_synchronous = typed.cosmoflow() && typed.at("merge").child("mode") == nullptr;
    forced.push_back({"merge.mode", is_synchronous ? "mpi_gradients" : "mpi_weights", origin});
  }
  if (group.is_connected() && !config.launch.cpus)
    forced.push_back({"launch.cpus", std::to_string(group.cpus()), origin});
  return options.read_config(forced);
}

}  // namespace

void train_alone(const RunOptions& options, Group& group, const AloneOptions& extras) {
  const ConfigFile file = config_for(options, group);
  const Setup setup = options.prepare(survey(file));
  catch_interrupts();
  catch_warnings();
  Run run(options.directory(), setup, options.starts_anew());
  if (extras.is_disposable) run.make_disposable();
  say(describe_setup(run.setup()));
  std::ranges::for_each(advice_on(file, setup), show_warning);
  std::ranges::for_each(run.take_warnings(), show_warning);
  std::ranges::for_each(run.resume_notes(), say);

  extras.on_commit(run.work(), run.last_commit());
  if (run.has_work()) {
    OwnHands hands(run, group);
    play_trial(run, hands);
    while (!run.is_finished()) {
      play_round(run, hands);
      const Commit& commit = run.last_commit();
      if (is_merge_news(run.setup(), commit)) say(describe_merge(run.setup(), commit));
      if (commit.ends_epoch()) say(describe_epoch(run.setup(), commit));
      extras.on_commit(run.work(), commit);
    }
  }
  run.export_model_to(options.output);
  say(describe_outcome(run.work(), run.setup(), run.last_commit()));
}

}  // namespace shardtrain
