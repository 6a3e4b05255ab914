#include <boost/program_options/value_semantic.hpp>
#include <iostream>

#include "common/failure.hpp"
#include "common/host.hpp"
#include "common/interrupt.hpp"
#include "common/run/outputs.hpp"
#include "loader/advice.hpp"
#include "loader/survey.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/launch/child_launcher.hpp"
#include "orchestrator/launch/run_queue.hpp"
#include "orchestrator/round_loop.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view usage =
    R"(Trains one model on shards of HDF5 data, and merges their weights. The same command resumes.

Usage: orchestrate -c CONFIG [-s SHARDS] [-e EPOCHS] [-p AT_ONCE] [-w WORK_DIR] [-o MODEL_FILE] [OPTION]...
       orchestrate submit ...the same options      run the orchestrator itself as a batch job
       orchestrate status [-w WORK_DIR] [--json]   show a run's progress and jobs
       orchestrate cancel [-w WORK_DIR]            end a run's orchestrator and jobs
       orchestrate inspect FILE.h5...              show what is in it, and a config to start from
       orchestrate -c CONFIG -i INPUT -r REFS ...  dtrain's parallelize.rb; see orchestrate -i --help

Example: eight shards for ten epochs as Slurm jobs, merged every 50 batches
  orchestrate -c configs/fashion-mnist.yaml -s 8 -e 10 --launcher slurm --set merge.every=50
)";

/// Those of a killed orchestrator, which this one will not adopt.
void cancel_leftover_workers(const WorkDir& work, Console& console) {
  if (!work.has_array_scripts()) return;
  try {
    if (const auto queue = RunQueue::recorded_in(work))
      queue->cancel_all([](const QueueEntry& entry) { return entry.index > 0; });
    work.remove_worker_scripts();
  } catch (const Error& error) {
    console.warn(std::format("an earlier start may have left jobs in the queue: {}", error.what()));
  }
}

void record_failure(const Run& run, const std::exception& error) {
  try {
    write_json(run.work().failure_record(),
               {{"claim", run.claim().number()}, {"message", Failure::of(error).message}},
               Durability::cached);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the first error matters more
  }
}

}  // namespace

std::optional<RunRequest> read_run_request(const Arguments& arguments) {
  po::options_description options("Options", 110);
  RunOptions given(options);
  given.add_setting(options, "at-once,p", "N", "launch.at_once");
  given.add_setting(options, "launcher", "NAME", "launch.launcher");
  bool is_dry_run = false;
  options.add_options()("dry-run", po::bool_switch(&is_dry_run),
                        "check everything, print needs and job scripts, and stop");
  if (!parse_arguments(arguments, usage, options)) return std::nullopt;

  const ConfigFile file = given.read_config();
  const Setup setup = given.prepare(survey(file));
  for (const std::string& advice : advice_on(file, setup)) std::cerr << "warning: " + advice + "\n";
  return RunRequest{setup, given.directory(), given.output, given.starts_anew(), is_dry_run};
}

void carry_out(Run& run, const Arguments& arguments, const std::string& output, bool has_successor) {
  Arguments command{sibling_program("orchestrate")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Console console(run, command);
  console.say(describe_setup(run.setup()));
  for (const std::string& note : run.resume_notes()) console.say(note);
  for (const std::string& warning : run.take_warnings()) console.warn(warning);
  if (!run.has_work() || !run.setup().config.launch.is_batch()) cancel_leftover_workers(run.work(), console);
  try {
    if (run.has_work()) train(run, console, has_successor);
  } catch (const std::exception& error) {
    record_failure(run, error);
    throw;
  }
  run.export_model_to(output);
  console.say(describe_outcome(run.work(), run.setup(), run.last_commit()));
}

void train_command(const Arguments& arguments) {
  const std::optional<RunRequest> request = read_run_request(arguments);
  if (!request) return;
  if (request->is_dry_run) return print_dry_run(*request, /*with_orchestrator_job=*/false);
  if (const LaunchConfig& launch = request->setup.config.launch; !launch.is_batch())
    ChildLauncher::require_allocation(launch);
  catch_interrupts();
  Run run(request->work, request->setup, request->fresh);
  carry_out(run, arguments, request->output, /*has_successor=*/false);
}

}  // namespace shardtrain
