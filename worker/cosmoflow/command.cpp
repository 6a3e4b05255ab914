#include "worker/cosmoflow/command.hpp"

#include <algorithm>
#include <array>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <fstream>
#include <sstream>

#include "lib/base/log.hpp"
#include "lib/base/text.hpp"
#include "worker/serve/train_alone.hpp"

namespace shardtrain {
namespace {

constexpr const char* usual_config = "test.yaml";

struct Flag {
  const char* names;
  const char* fallback;
  const char* meaning;
};

constexpr auto flags = std::to_array<Flag>({
    {"epochs,e", "1", "in all, with those of a checkpoint"},
    {"batch_size,b", "8", "for each rank"},
    {"async_io,a", "1", "0: read in the training thread"},
    {"overlap,o", "1", "1: fill one buffer while another trains"},
    {"buffer_size,k", "128", "samples in a buffer"},
    {"file_shuffle,f", "0", "1: deal the data to the ranks anew each epoch"},
    {"checkpoint,p", "0", "1: keep the last 3 epochs, and resume"},
    {"evaluate,v", "0", "1: validate after each epoch"},
    {"record_acc,r", "0", "1: append to loss-train.txt and loss-valid.txt"},
    {"config,y", usual_config, "the description of the data"},
});

po::options_description original_options() {
  po::options_description options(
      "In place of CosmoFlow's `python3 main.py`; also --work-dir, --output, --set, --fresh", 110);
  for (const Flag& flag : flags)
    options.add_options()(flag.names, po::value<std::string>()->default_value(flag.fallback), flag.meaning);
  return options;
}

bool is_on(const po::variables_map& given, const std::string& flag) {
  const auto& value = given[flag].as<std::string>();
  if (value != "0" && value != "1") throw InputError("--{}: expected 0 or 1, found {}", flag, quote(value));
  return value == "1";
}

std::vector<Override> settings_of(const po::variables_map& given) {
  // The defaults are in the translated YAML already, where a section of the user's may have changed them.
  std::vector<Override> settings;
  const auto set = [&](const std::string& flag, const char* key, const std::string& value) {
    if (value.empty()) throw InputError("--{} needs a value", flag);
    if (!given[flag].defaulted()) settings.push_back({key, value, "--" + flag});
  };
  for (const auto& [flag, key] : {std::pair{"epochs", "train.epochs"},
                                  {"batch_size", "train.batch_size"},
                                  {"buffer_size", "data.buffer_samples"}})
    set(flag, key, given[flag].as<std::string>());
  set("file_shuffle", "data.reshard", is_on(given, "file_shuffle") ? "true" : "false");
  for (const char* flag : {"async_io", "overlap"}) {
    if (!is_on(given, flag)) set(flag, "data.prefetch", "0");
  }
  if (is_on(given, "checkpoint")) set("checkpoint", "train.keep_epochs", "3");
  if (!is_on(given, "evaluate")) settings.push_back({"data.valid", "null", "--evaluate"});
  return settings;
}

/// Only a run with checkpoints resumes. A start without checkpoints leaves such a run untouched.
void choose_start(RunOptions& run, bool has_checkpoints) {
  const std::optional<Commit> last =
      WorkDir::exists(run.work) ? last_readable_commit(WorkDir::open(run.work)) : std::nullopt;
  if (!last || run.fresh) return;
  run.fresh = last->is_disposable;
  if (has_checkpoints || last->is_disposable) return;
  const std::string beside = fs::path(run.work) / "without-checkpoints";
  log_warning(
      std::format("{} holds a run that --checkpoint=1 resumes, so this one is in {}", run.work, beside));
  run.work = beside;
  choose_start(run, has_checkpoints);
}

void append_loss(const char* file, const Tally& tally) {
  if (tally.samples == 0) return;
  std::ofstream out(file, std::ios::app);
  out << std::format("{}\n", static_cast<float>(tally.mean_loss())) << std::flush;
  if (!out) throw_file_error("write", file);
}

/// An epoch gets one line, even if it is redone or its process was killed right after the commit.
void record_losses(const WorkDir& work, const Commit& commit) {
  const fs::path record = work.recorded_epoch();
  const int epoch = commit.position.epoch;
  if (commit.round > 0 && path_exists(record)) {
    if (!commit.ends_epoch() || read_json(record) >= epoch) return;
    append_loss("loss-train.txt", commit.epoch.training);
    append_loss("loss-valid.txt", commit.epoch.validation);
  }
  write_json(record, epoch);
}

}  // namespace

bool is_cosmoflow_command(const Arguments& arguments) {
  const po::options_description options = original_options();
  const po::parsed_options parsed =
      po::command_line_parser(arguments)
          .options(options)
          .style(po::command_line_style::unix_style ^ po::command_line_style::allow_guessing)
          .allow_unregistered()
          .run();
  constexpr std::array others{"-c", "-h", "task", "serve", "help", "version", "complete"};
  const auto is_other = [&](const po::option& option) {
    return std::ranges::count(others, option.string_key) > 0;
  };
  if (std::ranges::any_of(parsed.options, is_other)) return false;
  const auto config = std::ranges::find(parsed.options, "config", &po::option::string_key);
  if (config == parsed.options.end()) return !arguments.empty() || path_exists(usual_config);
  return config->original_tokens.front().starts_with("-y") ||
         is_cosmoflow_yaml(read_config_file(config->value.front()));
}

void run_cosmoflow_command(const Arguments& arguments, ProcessGroup& group) {
  po::options_description unused;
  RunOptions run(unused);
  po::options_description options = original_options();
  options.add_options()("work-dir,w", po::value(&run.work))("output", po::value(&run.output))(
      "set", po::value(&run.assignments))("fresh", po::bool_switch(&run.fresh));
  add_verbosity_options(options);
  const po::variables_map given = parse_arguments(arguments, "", options).value();

  run.config = given["config"].as<std::string>();
  if (given["config"].defaulted() && !path_exists(run.config))
    throw InputError("expected -c CONFIG, --task FILE, or CosmoFlow's {} in this directory (see --help)",
                     usual_config);
  run.presets = settings_of(given);
  const ConfigFile file = run.read_config();
  if (!file.cosmoflow())
    throw InputError("{}: expected CosmoFlow's sourceDir and splitIdx; a shardtrain config goes with -c",
                     run.config);
  if (is_on(given, "evaluate") && !file.config().data.valid)
    throw InputError("{}: --evaluate=1 needs files under 'val' or 'test' in splitIdx", run.config);

  AloneOptions extras{.is_disposable = !is_on(given, "checkpoint")};
  choose_start(run, !extras.is_disposable);
  if (is_on(given, "record_acc")) extras.on_commit = record_losses;
  train_alone(run, group, extras);
}

std::string describe_cosmoflow_flags() { return (std::ostringstream() << original_options()).str(); }

}  // namespace shardtrain
