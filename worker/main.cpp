#include <boost/program_options/value_semantic.hpp>
#include <cstdlib>
#include <iostream>

#include "common/interrupt.hpp"
#include "common/program.hpp"
#include "common/run/run_options.hpp"
#include "common/text.hpp"
#include "worker/serve_options.hpp"
#include "worker/task_runner.hpp"
#include "worker/train_alone.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view usage =
    R"(Trains shards with LibTorch. `orchestrate` starts these; by hand, they serve for debugging.

Usage: shardtrain-worker -c CONFIG [-s SHARDS] [-e EPOCHS] [-w WORK_DIR]    train alone, in one process
       shardtrain-worker --task FILE [-o WEIGHTS]                           rerun one task; publishes nothing

Examples:
  gdb --args shardtrain-worker -c configs/demo.yaml -e 1 -w work/debug
  shardtrain-worker --task work/rounds/00000003/train-0.task.json
)";

Task read_task(const fs::path& file) {
  try {
    const Json json = read_json(file);
    if (!json.contains("setup") || !json.contains("samples")) throw Error("it names no setup and samples");
    return json;
  } catch (const std::exception& error) {
    throw InputError("--task: expected a NAME.task.json from a work directory's rounds, found {}: {}",
                     file.string(), error.what());
  }
}

void rerun_task(const fs::path& file, const std::string& output) {
  const Task task = read_task(file);
  const WorkDir work = WorkDir::of_task_file(file);
  if (!task.weights.empty() && !fs::exists(work / task.weights)) {
    throw InputError("{} starts from {}, which has been pruned; only the last round can be rerun",
                     file.string(), task.weights);
  }
  if (!output.empty() && !task.yields_weights())
    throw InputError("-o: {} yields no weights", task.describe());
  TaskRunner runner(work, /*slot=*/0);
  const Result result =
      runner.run(task, {}, output.empty() ? "" : fs::absolute(output).string(), [](int64_t) {});
  std::cout << std::format("{}: {}, loss {}, {:.3f} s\n", task.describe(),
                           counted(result.tally.samples, "sample"), result.tally.mean_loss(),
                           result.tally.seconds);
}

void serve_pool(const ServeOptions& options) {
  catch_interrupts();
  catch_warnings();
  const WorkDir work = WorkDir::open(options.work);
  TaskRunner runner(work, options.slot);
  // Failing before the first task gets the job replaced, which helps where only this node's GPU is broken.
  if (options.terms().needs_gpu) runner.require_gpu();
  serve(work, options.job, options.job_age, options.terms(), std::bind_front(&TaskRunner::run, &runner));
}

void work(const Arguments& arguments) {
  po::options_description options("Options", 110);
  RunOptions run(options);
  std::string task_file;
  options.add_options()("task", po::value(&task_file)->value_name("FILE"), "rerun this task");
  po::options_description for_jobs("For the job scripts of `orchestrate`", 110);
  const ServeOptions serving(for_jobs);
  options.add(for_jobs);
  const auto given = parse_arguments(arguments, usage, options);
  if (!given) return;
  if (given->count("config") + given->count("task") + given->count("serve") != 1) {
    throw InputError("expected either -c CONFIG or --task FILE (see --help)");
  }

  if (given->contains("config")) return train_alone(run);
  for (const char* flag : {"shards", "epochs", "work-dir", "set"}) {
    if (given->contains(flag)) throw InputError("--{} goes with -c; a task brings its own settings", flag);
  }
  if (given->contains("task")) return rerun_task(task_file, run.output);
  serve_pool(serving);
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("shardtrain-worker", argc, argv, shardtrain::work);
}
