#include "worker/serve/script_process.hpp"

#include "lib/base/failure.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

constexpr int script_protocol = 2;

/// Describes each column as BatchMaker's recipes do, for run.loaders() to prepare the same values.
Json describe_columns(const Setup& setup, Split split) {
  Json columns = Json::array();
  for (std::size_t i = 0; i < setup.index(split).columns.size(); ++i) {
    const ColumnConfig& config = setup.column(split, i);
    const StoredColumn& stored = setup.index(split).columns[i];
    columns.push_back({{"type", stored.type},
                       {"stored_shape", stored.shape},
                       {"shape", setup.arranged_shape(split, i)},
                       {"is_integer", setup.is_integer(i)},
                       {"channels", config.channels},
                       {"channel_axis", config.window.empty() ? 1 : 2},
                       {"missing", config.missing},
                       {"no_class_code", setup.has_no_class_code(split, i) ? Json(no_class_code) : Json()},
                       {"statistics_shape", setup.statistics_shape(split, i)},
                       {"transform", config.transform},
                       {"scale", config.scale},
                       {"offset", config.offset},
                       {"statistics", config.standardize ? Json(setup.statistics.at(i)) : Json()}});
  }
  return columns;
}

/// Without a hash seed, the order of a set of strings, such as class names, would differ between processes.
WorkerConfig with_script_variables(WorkerConfig config) {
  config.command.insert(0, "export PYTHONHASHSEED=${PYTHONHASHSEED-0} SHARDTRAIN_AWAIT_GREETING=1\n");
  return config;
}

}  // namespace

ScriptProcess::ScriptProcess(const WorkerConfig& started)
    : config(started), process(with_script_variables(started)) {}

void ScriptProcess::fail() {
  if (WorkerProcess::is_attached()) throw Error("the script has ended; {}", how_to_resume);
  sleep_interruptibly(Seconds(0.1));  // A preemption may have reached the script before this process.
  const ExitStatus& status = process.status();
  std::vector<std::string> lines = process.take_lines(100);
  auto first = std::ranges::find_if(lines, [](const std::string& line) {
    return line.find("Traceback (most recent call last)") != std::string::npos;
  });
  if (first == lines.end()) first -= std::min<std::ptrdiff_t>(12, std::ssize(lines));
  std::string message = "the script " + status.describe();
  if (status.is_success())
    message += facts.is_null()
                   ? " before it called run.epochs()"
                   : " within an epoch; only a break out of the loop over run.epochs() ends a run early";
  for (; first != lines.end(); ++first) message += "\n    " + *first;
  // A kill or a broken GPU also repeats exactly, but may well pass in another job.
  const bool may_be_host = status.signal != 0 || message.find("CUDA") != std::string::npos;
  Failure{may_be_host ? FailureKind::other : FailureKind::script, message}.raise();
}

std::string ScriptProcess::take_printed() {
  return Json::parse(json_text(join(process.take_lines(1000), "\n")));  // A result must be valid UTF-8.
}

Json greeting_for(const Setup& setup, int slot) {
  const Config& config = setup.config;
  const ScriptConfig& script = *config.script();
  Json data;
  for (const Split split : {Split::train, Split::valid}) {
    if (script.has_config_data) {
      data[Json(split).get<std::string>()] = {{"samples", setup.index(split).samples()},
                                              {"columns", describe_columns(setup, split)}};
    }
  }
  return {{"script_protocol", script_protocol},
          {"command", config.worker.value().command},
          {"given", script.given},
          {"has_config_file", script.has_config_file},
          {"data", data},
          {"shards", config.train.shards},
          {"device", config.launch.device},
          {"slot", slot},
          {"threads", config.launch.threads.value_or(1)}};
}

void require_same_script(const Json& expected, const Json& found) {
  for (const Json& difference : Json::diff(expected, found)) {
    if (difference["op"] != "replace") continue;  // Only the main worker may import some modules.
    const Json::json_pointer path(difference["path"].get<std::string>());
    if (path.parent_pointer().to_string() == "/sources")
      throw InputError(
          "{} has been edited since the run was started; to go on with the edit, run the same command again",
          path.back());
    if (path.back() == "data_hash")
      throw InputError(
          "the script's data sets differ from process to process; seed any random split, and sort any list "
          "of files or classes");
    throw InputError("the script's {} is {} here, but was {} when the run was started", path.back(),
                     found[path].dump(), expected[path].dump());
  }
}

}  // namespace shardtrain
