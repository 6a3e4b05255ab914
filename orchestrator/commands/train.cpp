#include <boost/program_options/value_semantic.hpp>

#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "lib/launch/child_launcher.hpp"
#include "lib/loader/survey.hpp"
#include "lib/run/advice.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/pool/round_loop.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view train_usage =
    R"(Trains one model on shards of HDF5 data, and merges their weights. The same command resumes.

Usage: orchestrate -c CONFIG [-s SHARDS] [-e EPOCHS] [-p AT_ONCE] [-w WORK_DIR] [-o MODEL_FILE] [OPTION]...
       orchestrate [OPTION]... -- python train.py  train a PyTorch script that uses shardtrain.Run
       orchestrate submit ...the same options      run the orchestrator itself as a batch job
       orchestrate status [-w WORK_DIR] [--json]   show a run's progress and jobs, or compare runs
       orchestrate cancel [-w WORK_DIR]            end a run's orchestrator and jobs
       orchestrate report [-w WORK_DIR]            write report.html anew, or compare runs
       orchestrate inspect FILE.h5...              show what is in it, and a config to start from
       orchestrate schema                          print a JSON Schema of the config, for editors
       orchestrate -c CONFIG -i INPUT -r REFS ...  dtrain's parallelize.rb; see orchestrate -i --help

Example: eight shards for ten epochs as Slurm jobs, merged every 50 batches
  orchestrate -c config.yaml -s 8 -e 10 --launcher slurm --set merge.every=50
)";

}  // namespace

std::optional<RunRequest> read_run_request(const Arguments& arguments, std::string_view usage) {
  po::options_description options("Options", 110);
  RunOptions given(options);
  given.add_setting(options, "at-once,p", "N", "launch.at_once");
  given.add_setting(options, "launcher", "NAME", "launch.launcher");
  bool is_dry_run = false;
  options.add_options()("dry-run", po::bool_switch(&is_dry_run),
                        "check everything, print needs and job scripts, and stop");
  if (!parse_arguments(given.take_script(arguments), usage, options, /*operands=*/nullptr, given.hints()))
    return std::nullopt;

  const ConfigFile file = given.read_config();
  const Setup setup = given.prepare(survey(file));
  for (const std::string& advice : advice_on(file, setup)) log_warning(advice);
  return RunRequest{setup, given.directory(), given.output, given.starts_anew(), is_dry_run};
}

void train_command(const Arguments& arguments) {
  const std::optional<RunRequest> request = read_run_request(arguments, train_usage);
  if (!request) return;
  if (request->is_dry_run) return print_dry_run(*request, /*with_orchestrator_job=*/false);
  if (const LaunchConfig& launch = request->setup.config.launch; !launch.is_batch())
    ChildLauncher::require_allocation(launch);
  catch_interrupts();
  Run run(request->work, request->setup, request->fresh);
  run_on_pool(run, request->output, /*has_successor=*/false);
}

}  // namespace shardtrain
