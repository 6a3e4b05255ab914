#include <boost/program_options/value_semantic.hpp>

#include "lib/base/log.hpp"
#include "lib/report/history/measure.hpp"
#include "lib/report/html/page.hpp"
#include "lib/run/changes.hpp"
#include "orchestrator/commands/commands.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view report_usage =
    R"(Writes a run's report: one page that needs no other file. The run may be under way, finished or failed.

Example:
  orchestrate report -w work -o report.html
)";

History readable_history(const WorkDir& work) {
  try {
    return read_history(work.history());
  } catch (const Error& error) {
    log_warning(std::format("{}; the report shows the last round alone", error.what()));
    return {};
  }
}

}  // namespace

void report_command(const Arguments& arguments) {
  std::string directory = "work";
  std::string output;
  po::options_description options("Options", 110);
  options.add_options()("work-dir,w", po::value(&directory)->value_name("DIR"), "the run (default: work)");
  options.add_options()("output,o", po::value(&output)->value_name("FILE.html"),
                        "the page (default: report.html in the work directory)");
  add_quiet_option(options);
  if (!parse_arguments(arguments, report_usage, options)) return;
  if (!output.empty() && !output.ends_with(".html"))
    throw InputError("-o: expected a name that ends in .html, found {}", output);

  const WorkDir work = open_any_run(directory);
  if (path_exists(DtrainDir::record_in(work)))
    throw InputError("{} holds a dtrain run, which has no report", directory);
  const std::optional<Commit> commit = last_readable_commit(work);
  if (!commit)
    throw InputError("{} has nothing to report, as its run has not passed the trial step", directory);
  Setup setup = read_setup(work, commit->setup);
  setup.config = with_recorded_launch(work, setup.config);
  History history = readable_history(work);
  end_curves_with(setup, *commit, history);

  const fs::path page = output.empty() ? work.report() : fs::path(output);
  if (output.empty() && WorkDir::is_foreign_report(page))
    throw InputError("{} is not shardtrain's; move it away, or name another page with -o", page.string());
  write_text(page, report_page(work, setup, *commit, history));
  log_info("wrote " + page.string());
}

}  // namespace shardtrain
