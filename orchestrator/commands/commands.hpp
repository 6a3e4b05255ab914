#pragma once

#include <optional>

#include "lib/base/program.hpp"
#include "lib/report/comparison.hpp"
#include "lib/run/run_options.hpp"

// These are the subcommands of `orchestrate`. Each takes the arguments that follow its name.
namespace shardtrain {

void train_command(const Arguments& arguments);
void submit_command(const Arguments& arguments);
/// The job of `orchestrate submit` runs this command.
void run_submitted_command(const Arguments& arguments);
void status_command(const Arguments& arguments);
void cancel_command(const Arguments& arguments);
void report_command(const Arguments& arguments);
void schema_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);

/// Reads runs to report on, and throws an InputError for one that has nothing to show.
std::vector<StoredRun> read_runs(const Arguments& directories);

/// A run that the user has asked for, checked as far as a login node can.
struct RunRequest {
  Setup setup;
  std::string work;
  std::string output;
  bool fresh = false;
  bool is_dry_run = false;
};

/// Returns nothing after --help or --version.
std::optional<RunRequest> read_run_request(const Arguments& arguments, std::string_view usage);
/// Prints what the run will need, and how its jobs would be started.
void print_dry_run(const RunRequest& request, bool with_orchestrator_job);

}  // namespace shardtrain
