#include <boost/program_options/value_semantic.hpp>

#include "lib/base/log.hpp"
#include "lib/report/html/page.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view report_usage =
    R"(Writes a run's report: one page that needs no other file. The run may be under way, finished or failed.
With several runs, the page compares them.

Examples:
  orchestrate report -w work -o report.html
  orchestrate report -w work/small -w work/large
)";

}  // namespace

std::vector<StoredRun> read_runs(const Arguments& directories) {
  std::vector<StoredRun> runs;
  for (const std::string& directory : directories) {
    const WorkDir work = open_any_run(directory);
    if (path_exists(DtrainDir::record_in(work)))
      throw InputError("{} holds a dtrain run, which has no report", directory);
    const std::optional<StoredRun> run = read_stored_run(work, directory);
    if (!run)
      throw InputError("{} has nothing to report, as its run has not passed the trial step", directory);
    runs.push_back(*run);
  }
  return runs;
}

void report_command(const Arguments& arguments) {
  Arguments directories{"work"};
  std::string output;
  po::options_description options("Options", 110);
  options.add_options()("work-dir,w", po::value(&directories)->value_name("DIR")->multitoken(),
                        "the run (default: work), or several to compare");
  options.add_options()("output,o", po::value(&output)->value_name("FILE.html"),
                        "the page (default: report.html in the work directory, or comparison.html)");
  add_quiet_option(options);
  if (!parse_arguments(arguments, report_usage, options)) return;
  if (!output.empty() && !output.ends_with(".html"))
    throw InputError("-o: expected a name that ends in .html, found {}", output);

  const std::vector<StoredRun> runs = read_runs(directories);
  const WorkDir work = open_any_run(directories.front());
  const bool compares = runs.size() > 1;
  const fs::path page = !output.empty() ? fs::path(output) : compares ? "comparison.html" : work.report();
  if (output.empty() && WorkDir::is_foreign_report(page))
    throw InputError("{} is not shardtrain's; move it away, or name another page with -o", page.string());
  const auto& [name, setup, commit, history] = runs.front();
  write_text(page, compares ? comparison_page(runs) : report_page(work, setup, commit, history));
  log_info("wrote " + page.string());
}

}  // namespace shardtrain
