#include "lib/run/run_options.hpp"

#include <boost/program_options/value_semantic.hpp>

#include "lib/base/host.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "lib/config/json_schema.hpp"
#include "lib/plan/start_weights.hpp"
#include "lib/weights/checksum.hpp"
#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

void check_start_weights(const StartWeights& start, const Setup& setup) {
  const TensorFile file = open_verified(start.file);
  std::vector<std::string> warnings;  // The trial step reports these warnings.
  if (setup.config.model.is_layer_list())
    choose_start_weights(start, file, setup.network().tensors(), warnings);
}

void check_optimizer_state(const std::string& path) {
  const TensorFile file = open_verified(path);
  if (std::ranges::none_of(file.tensors(), is_optimizer_state, &TensorEntry::name))
    throw InputError(
        "{} holds no optimizer state; -o writes that beside the model, as NAME.optimizer.safetensors", path);
}

/// A run's records are JSON, which holds only UTF-8.
void check_encoding(const Setup& setup, const std::string& work) {
  Json texts = Json{setup.as_json(), setup.config.as_json()}.flatten();
  // Only worker.command and MPI ranks receive the work directory's path as JSON.
  if (setup.config.worker || setup.config.merge.uses_mpi()) texts["work"] = WorkDir::planned(work).root();
  for (const Json& text : texts) {
    try {
      if (text.is_string()) (void)text.dump();
    } catch (const Json::type_error&) {
      throw InputError("{} is not valid UTF-8, so the run cannot record it; rename it", json_text(text));
    }
  }
}

}  // namespace

RunOptions::RunOptions(po::options_description& options) {
  options.add_options()("config,c", po::value(&config)->value_name("FILE"), "the YAML config");
  add_setting(options, "shards,s", "N", "train.shards");
  add_setting(options, "epochs,e", "N", "train.epochs");
  options.add_options()                                                                             //
      ("work-dir,w", po::value(&work)->value_name("DIR"), "where the run is kept (default: work)")  //
      ("output,o", po::value(&output)->value_name("FILE"),
       "also write the final model here, and its optimizer state beside it")                               //
      ("set", po::value(&assignments)->value_name("KEY=VALUE"), "override a config key; may be repeated")  //
      ("fresh", po::bool_switch(&fresh), "discard the run in the work directory instead of resuming it")   //
      ("null-data", po::bool_switch(&null_data),
       "time compute alone, on a few samples in memory; keeps no model, and leaves any run as it is");
  add_verbosity_options(options);
}

void RunOptions::add_setting(po::options_description& options, const std::string& flag,
                             const char* value_name, const std::string& key) {
  const std::string shown = "--" + flag.substr(0, flag.find(','));
  keys_by_flag_[shown] = key;
  const auto note = [=, this](const std::string& value) {
    if (value.empty()) throw InputError("{} needs a value", shown);
    flag_settings_.push_back({key, value, shown});
  };
  options.add_options()(flag.c_str(), po::value<std::string>()->value_name(value_name)->notifier(note),
                        ("sets " + key).c_str());
}

ValueHints RunOptions::hints() const {
  return [this](const std::string& option, const std::string& typed) {
    KeyWords words = words_by_key();
    if (const auto flag = keys_by_flag_.find("--" + option); flag != keys_by_flag_.end())
      return words[flag->second];
    Arguments hints;
    if (option != "set") return hints;
    if (const std::size_t equals = typed.find('='); equals != std::string::npos) {
      for (const std::string& word : words[typed.substr(0, equals)])
        hints.push_back(typed.substr(0, equals + 1) + word);
    } else {
      for (const auto& [key, taken] : words) hints.push_back(key + "=");
    }
    return hints;
  };
}

Arguments RunOptions::take_script(const Arguments& arguments) {
  const auto mark = std::ranges::find(arguments, "--");
  if (mark != arguments.end()) script.assign(mark + 1, arguments.end());
  return {arguments.begin(), mark};
}

ConfigFile RunOptions::read_config(const std::vector<Override>& forced) const {
  if (config.empty() && script.empty())
    throw InputError(
        "expected a config, as in -c config.yaml, or a script, as in -- python train.py (see --help)");
  std::vector<Override> overrides = presets;
  std::ranges::transform(assignments, std::back_inserter(overrides), parse_override);
  overrides.insert(overrides.end(), flag_settings_.begin(), flag_settings_.end());
  overrides.insert(overrides.end(), forced.begin(), forced.end());
  if (!script.empty()) {
    const std::string words = json_text(script);
    if (Json::parse(words) != Json(script))
      throw InputError("the script's command is not valid UTF-8: {}", words);
    overrides.push_back({"worker.command", Json(shell_command(script)).dump(), "--"});
  }
  return ConfigFile(config, overrides, /*is_script=*/!script.empty());
}

std::string RunOptions::directory() const {
  return null_data ? (fs::path(work) / "null-data").string() : work;
}

Setup RunOptions::prepare(Setup setup) const {
  if (work.empty()) throw InputError("-w needs a directory");
  // Only the wheel keeps its programs within the Python package.
  if (!setup.config.worker && fs::exists(sibling_program("../py.typed")))
    throw InputError(
        "the config's model needs LibTorch, which the wheel lacks; train a PyTorch script, or install "
        "shardtrain in another way");
  check_encoding(setup, work);
  retry_transient_io([&] {
    if (null_data) check_null_run(setup);
    check_start_files(setup);
    if (!output.empty()) check_output(setup);
  });
  setup.config.data.is_null = null_data;
  return setup;
}

void RunOptions::check_null_run(const Setup& setup) const {
  if (!output.empty()) throw InputError("--null-data trains no model, so -o has none to write");
  if (setup.config.worker) throw InputError("--null-data cannot stand in for the reading of worker.command");
  if (!WorkDir::exists(directory())) return;
  if (fs::exists(WorkDir::open(directory()).model()))
    throw InputError("--null-data needs {}, which holds a trained model; choose another directory with -w",
                     directory());
}

void RunOptions::check_start_files(const Setup& setup) const {
  const std::string root = directory();
  const bool resumes = !starts_anew() && WorkDir::exists(root) && WorkDir::open(root).last_commit();
  const auto check_start = [&](const char* key, const std::string& file, const std::function<void()>& check) {
    try {
      check();
    } catch (const InputError& error) {
      throw InputError("{}: {}", key, error.what());
    }
    if (WorkDir::exists(root) && WorkDir::open(root).would_clear(file)) {
      throw InputError(
          "{}: a new run in {} would delete {}; copy it elsewhere, or choose another directory with -w", key,
          root, file);
    }
  };
  if (const auto& start = setup.config.model.weights; start && !resumes)
    check_start("model.weights", start->file, [&] { check_start_weights(*start, setup); });
  if (const auto& state = setup.config.model.optimizer_state; state && !resumes)
    check_start("model.optimizer_state", *state, [&] { check_optimizer_state(*state); });
}

void RunOptions::check_output(const Setup& setup) const {
  if (fs::is_directory(output)) throw InputError("-o: expected a file name, found the directory {}", output);
  const auto refuse_if_same = [&](const std::string& input) {
    if (std::error_code missing; fs::equivalent(output, input, missing))
      throw InputError("-o: the model would overwrite {}, an input of the run", input);
  };
  refuse_if_same(config);
  if (const auto& model = setup.config.model.torchscript) refuse_if_same(*model);
  if (const auto& plugin = setup.config.model.plugin) refuse_if_same(plugin->file);
  for (const Split split : {Split::train, Split::valid}) {
    for (const IndexedFile& file : setup.index(split).files) refuse_if_same(file.path);
  }

  const WorkDir directory = WorkDir::planned(work);
  const fs::path path = fs::weakly_canonical(fs::absolute(output));
  if (path.string().starts_with((directory / "").string())) {
    if (path.parent_path() == directory.root() && path.extension() == ".safetensors" &&
        path != directory.best_model())
      return;
    throw InputError(
        "-o: within the work directory, expected NAME.safetensors at its top other than the best model; "
        "found {}",
        output);
  }
  try {
    retry_transient_io([&] { const PendingFile probe(output); });
  } catch (const std::system_error& error) {
    throw InputError("-o: {}", error.what());
  }
}

}  // namespace shardtrain
