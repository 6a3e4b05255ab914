#include <boost/program_options/value_semantic.hpp>
#include <iostream>

#include "common/host.hpp"
#include "common/interrupt.hpp"
#include "common/program.hpp"
#include "common/run/outputs.hpp"
#include "common/run/run_options.hpp"
#include "loader/survey.hpp"
#include "orchestrator/round_loop.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view usage =
    R"(Trains one model on shards of HDF5 data, and merges their weights. The same command resumes.

Usage: orchestrate -c CONFIG [-s SHARDS] [-e EPOCHS] [-p AT_ONCE] [-w WORK_DIR] [-o MODEL_FILE] [OPTION]...

Example: four shards for ten epochs, two at a time, merged every 50 batches
  orchestrate -c configs/fashion-mnist.yaml -s 4 -e 10 -p 2 --set merge.every=50
)";

void orchestrate(const Arguments& arguments) {
  po::options_description options("Options", 110);
  RunOptions given(options);
  given.add_setting(options, "at-once,p", "N", "launch.at_once");
  given.add_setting(options, "launcher", "NAME", "launch.launcher");
  bool is_dry_run = false;
  options.add_options()("dry-run", po::bool_switch(&is_dry_run),
                        "check config and data, print the plan, and stop");
  if (!parse_arguments(arguments, usage, options)) return;

  const Setup setup = survey(given.read_config());
  given.check_files(setup);
  for (const std::string& advice : advice_on(setup)) std::cerr << "warning: " + advice + "\n";
  if (is_dry_run) {
    std::cout << describe_setup(setup) << "\n";
    return;
  }

  catch_interrupts();
  Run run(given.work, setup, given.fresh);
  Arguments command{sibling_program("orchestrate")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Console console(run, command);
  console.say(describe_setup(run.setup()));
  for (const std::string& note : run.resume_notes()) console.say(note);
  try {
    if (!run.is_finished()) train(run, console);
  } catch (const std::exception& error) {
    console.log_only(error.what());
    throw;
  }
  given.deliver_model(run);
  console.say(describe_outcome(run.work(), run.last_commit()));
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("orchestrate", argc, argv, shardtrain::orchestrate);
}
