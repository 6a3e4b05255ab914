#include "common/run/run_options.hpp"

#include <boost/program_options/value_semantic.hpp>

#include "common/checksum.hpp"
#include "common/text.hpp"
#include "common/weights.hpp"

namespace shardtrain {
namespace {

void check_start_weights(const fs::path& path, const Network& network) {
  const TensorFile file = open_verified(path);
  std::set<std::string> names;
  for (const TensorEntry& tensor : network.tensors()) names.insert(file.require(tensor, "the model").name);
  for (const TensorEntry& tensor : file.tensors()) {
    if (!names.contains(tensor.name) && !is_optimizer_state(tensor.name)) {
      throw InputError("{} has tensor {}, which the model lacks", path.string(), quote(tensor.name));
    }
  }
}

}  // namespace

RunOptions::RunOptions(po::options_description& options) {
  options.add_options()("config,c", po::value(&config)->value_name("FILE"), "the YAML config");
  add_setting(options, "shards,s", "N", "train.shards");
  add_setting(options, "epochs,e", "N", "train.epochs");
  options.add_options()                                                                                    //
      ("work-dir,w", po::value(&work)->value_name("DIR"), "where the run is kept (default: work)")         //
      ("output,o", po::value(&output)->value_name("FILE"), "also write the final model here")              //
      ("set", po::value(&assignments)->value_name("KEY=VALUE"), "override a config key; may be repeated")  //
      ("fresh", po::bool_switch(&fresh), "discard the run in the work directory instead of resuming it");
}

void RunOptions::add_setting(po::options_description& options, const std::string& flag,
                             const char* value_name, const std::string& key) {
  const std::string shown = "--" + flag.substr(0, flag.find(','));
  const auto note = [=, this](const std::string& value) {
    if (value.empty()) throw InputError("{} needs a value", shown);
    flag_settings_.push_back({key, value, shown});
  };
  options.add_options()(flag.c_str(), po::value<std::string>()->value_name(value_name)->notifier(note),
                        ("sets " + key).c_str());
}

ConfigFile RunOptions::read_config(const std::vector<Override>& forced) const {
  if (config.empty()) throw InputError("expected a config, as in -c config.yaml (see --help)");
  std::vector<Override> overrides = presets;
  std::ranges::transform(assignments, std::back_inserter(overrides), parse_override);
  overrides.insert(overrides.end(), flag_settings_.begin(), flag_settings_.end());
  overrides.insert(overrides.end(), forced.begin(), forced.end());
  return ConfigFile(config, overrides);
}

void RunOptions::check_files(const Setup& setup) const {
  if (work.empty()) throw InputError("-w needs a directory");
  const bool resumes = !fresh && WorkDir::exists(work) && WorkDir::open(work).last_commit();
  if (const auto& weights = setup.config.model.weights; weights && !resumes) {
    try {
      check_start_weights(*weights, setup.network());
    } catch (const InputError& error) {
      throw InputError("model.weights: {}", error.what());
    }
    if (WorkDir::exists(work) && WorkDir::open(work).would_clear(*weights)) {
      throw InputError(
          "model.weights: a new run in {} would delete {}; copy it elsewhere, or choose another "
          "directory with -w",
          work, *weights);
    }
  }
  if (!output.empty()) check_output(setup);
}

void RunOptions::check_output(const Setup& setup) const {
  if (fs::is_directory(output)) throw InputError("-o: expected a file name, found the directory {}", output);
  const auto refuse_if_same = [&](const std::string& input) {
    if (std::error_code missing; fs::equivalent(output, input, missing))
      throw InputError("-o: the model would overwrite {}, an input of the run", input);
  };
  refuse_if_same(config);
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
    const PendingFile probe(output);
  } catch (const std::system_error& error) {
    throw InputError("-o: {}", error.what());
  }
}

}  // namespace shardtrain
