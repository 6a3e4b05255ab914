#include "orchestrator/dtrain/options.hpp"

#include <unistd.h>

#include <algorithm>
#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <cstdlib>
#include <set>
#include <sstream>

#include "lib/base/host.hpp"
#include "lib/base/log.hpp"
#include "lib/base/text.hpp"
#include "lib/config/launch_schema.hpp"
#include "lib/config/train_config.hpp"
#include "lib/launch/scheduler.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view usage =
    R"(Trains dtrain, or any learner with its flags, on shards of a text corpus, and merges the sparse weights after
each epoch. It takes the command line of parallelize.rb, with _ or - in long options. The same command resumes.

Usage: orchestrate -c CONFIG -s SHARDS -i INPUT -r REFERENCES [-e EPOCHS] [-p AT_ONCE] [OPTION]...

Example: ten shuffled shards for five epochs as Slurm jobs
  orchestrate -c dtrain.ini -s 10 -e 5 -z -i train.de -r train.en --launcher slurm --set launch.memory=24G
)";

/// The usage text of parallelize.rb has underscores and its parser has hyphens, so both are accepted.
Arguments with_hyphens(Arguments arguments, const po::options_description& options) {
  for (std::string& word : arguments) {
    if (!word.starts_with("--")) continue;
    std::string name = word.substr(0, word.find('='));
    std::ranges::replace(name, '_', '-');
    if (options.find_nothrow(name.substr(2), /*approx=*/false) != nullptr) word.replace(0, name.size(), name);
  }
  return arguments;
}

Words split_words(const std::string& text, std::string_view flag) {
  try {
    return po::split_unix(text, " \t\r\n");
  } catch (const std::runtime_error& error) {
    throw InputError("{}: cannot split {} into words: {}", flag, quote(text), error.what());
  }
}

bool is_program(const fs::path& path) {
  return fs::is_regular_file(status_of(path)) && (::access(path.c_str(), X_OK) == 0 || errno != EACCES);
}

bool is_runnable(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name);
  std::istringstream directories(environment_variable("PATH"));
  for (std::string directory; std::getline(directories, directory, ':');) {
    if (is_program(fs::path(directory) / name)) return true;
  }
  return false;
}

/// parallelize.rb pastes the text into a shell command, so the text may be a program with arguments.
Words worker_words(const std::string& typed, const LaunchConfig& launch) {
  Words words =
      fs::exists(status_of(with_home(typed))) ? Words{typed} : split_words(typed, "--dtrain_binary");
  if (words.empty()) throw InputError("--dtrain_binary needs a value");
  std::ranges::transform(words, words.begin(), with_home);
  std::string& program = words.front();
  // With setup lines or a container, only a job can tell whether the program exists.
  if (is_runnable(program) || !launch.setup.empty() || !launch.prefix.empty()) return words;
  if (program.find('/') != std::string::npos) {
    throw InputError(
        "--dtrain_binary: cannot run {}: {}", quote(program),
        fs::exists(status_of(program)) ? "it is not an executable file" : "there is no such file");
  }
  // parallelize.rb looks for the program in its own directory.
  if (!is_program(sibling_program(program))) {
    throw InputError(
        "cannot run {}: it is neither on PATH nor beside orchestrate; give its path to --dtrain_binary",
        quote(program));
  }
  program = sibling_program(program);
  return words;
}

LaunchConfig read_launch(const std::vector<Override>& settings) {
  static const std::set<std::string> idle_keys{
      "threads", "device", "worker_lifetime", "orchestrator", "mpi_command", "save_interval", "warn_signal"};
  ConfigNode root{.kind = ConfigNode::Kind::mapping};
  for (const Override& setting : settings) {
    if (!setting.key.starts_with("launch."))
      throw InputError("{}: with -i only launch.* can be set, as the config is the worker's own",
                       setting.flag);
    apply_override(root, setting);
  }
  if (root.children.empty()) return {};
  Json launch = launch_section().read(root.children.front());
  for (const std::string& key : idle_keys) {
    if (launch.erase(key) > 0) log_warning(std::format("launch.{} has no effect with -i", key));
  }
  return LaunchConfig::from(launch);
}

LaunchConfig launch_of(const po::variables_map& given) {
  std::vector<Override> settings;
  if (given.contains("set"))
    std::ranges::transform(given["set"].as<Words>(), std::back_inserter(settings), parse_override);
  if (given.contains("launcher")) {
    const auto& name = given["launcher"].as<std::string>();
    if (name.empty()) throw InputError("--launcher needs a value");
    settings.push_back({"launch.launcher", name, "--launcher"});
  }
  LaunchConfig launch = read_launch(settings);

  if (given.contains("processes-at-once")) {
    launch.at_once = given["processes-at-once"].as<int>();
    if (launch.at_once < 1) throw InputError("-p: expected at least 1, found {}", launch.at_once.value());
  }
  if (given["qsub"].as<bool>()) {
    if (std::ranges::count(settings, "launch.launcher", &Override::key) > 0 && launch.launcher != "sge")
      throw InputError("--qsub means Grid Engine, but the launcher is {}; leave one out", launch.launcher);
    launch.launcher = "sge";
  }
  if (given.contains("extra-qsub")) {
    const Words extra = split_words(given["extra-qsub"].as<std::string>(), "--extra_qsub");
    if (launch.launcher == "sge") {
      launch.scheduler_args.insert(launch.scheduler_args.end(), extra.begin(), extra.end());
    } else if (!extra.empty()) {
      log_warning(
          "--extra_qsub has no effect without --qsub; other schedulers take --set launch.scheduler_args=...");
    }
  }
  return launch;
}

void require_scheduler(const LaunchConfig& launch) {
  const auto scheduler = make_scheduler(launch);
  for (const std::string& program :
       {scheduler->dialect().submit.front(), scheduler->query("").words.front()}) {
    if (!is_runnable(program)) throw InputError("cannot run {}: it is not on PATH", program);
  }
}

void check_numbers(const DtrainOptions& options) {
  constexpr int most_epochs = 100'000;
  if (options.shards < 0 || options.shards > most_shards) {
    throw InputError("-s: expected from 1 to {} shards, or 0 for ready-made ones; found {}",
                     with_commas(most_shards), options.shards);
  }
  if (options.epochs < 1 || options.epochs > most_epochs)
    throw InputError("-e: expected from 1 to {} epochs, found {}", with_commas(most_epochs), options.epochs);
}

void drop_idle_shuffling(DtrainOptions& options) {
  if (options.shards == 0 && std::exchange(options.randomize, false)) {
    log_warning("-z has no effect on ready-made shards");
    options.reshard = false;
  }
  if (options.randomize) return;
  if (std::exchange(options.reshard, false)) log_warning("-y has no effect without -z");
  if (std::exchange(options.seed, 0) != 0) log_warning("--seed has no effect without -z");
}

}  // namespace

std::string with_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return path.starts_with("~/") && home != nullptr ? home + path.substr(1) : path;
}

std::optional<DtrainOptions> read_dtrain_options(const Arguments& arguments) {
  DtrainOptions read;
  std::string worker = "dtrain";
  std::string selection = Selection::usual;
  po::options_description options("Options", 110);
  // clang-format off
  options.add_options()
      ("config,c", po::value(&read.config)->value_name("FILE"), "the worker's own config, passed on as it is")
      ("shards,s", po::value(&read.shards)->value_name("N"), "0: -i and -r list ready-made shards, one a line")
      ("input,i", po::value(&read.input)->value_name("FILE"), "text, plain or gzipped")
      ("references,r", po::value(&read.references)->value_name("FILE"), "one line for each of the input")
      ("epochs,e", po::value(&read.epochs)->value_name("N"), "(default: 10)")
      ("randomize,z", po::bool_switch(&read.randomize), "shuffle the lines before sharding")
      ("reshard,y", po::bool_switch(&read.reshard), "with -z, shard anew for each epoch")
      ("seed", po::value(&read.seed)->value_name("N"), "of the shuffle (default: 0)")
      ("processes-at-once,p", po::value<int>()->value_name("N"), "most workers at one time (default: all shards)")
      ("dtrain-binary,d", po::value(&worker)->value_name("PATH"), "the worker (default: dtrain)")
      ("lplp-args,l", po::value(&selection)->value_name("RULE"), "the merge (default: l2 select_k 100000)")
      ("qsub,q", po::bool_switch(), "the same as --launcher sge")
      ("extra-qsub,x", po::value<std::string>()->value_name("WORDS"), "further arguments for qsub")
      ("launcher", po::value<std::string>()->value_name("NAME"), "local, slurm, lsf, sge, srun, jsrun or blaunch")
      ("set", po::value<Words>()->value_name("launch.KEY=VALUE"), "resources, retries and setup; may be repeated")
      ("work-dir,w", po::value(&read.work)->value_name("DIR"), "where the run is kept (default: work)")
      ("fresh", po::bool_switch(&read.fresh), "discard the run in the work directory instead of resuming it")
      ("dry-run", po::bool_switch(&read.is_dry_run), "check everything, print the job scripts, and stop");
  // clang-format on
  add_quiet_option(options);
  const bool asks_for_help =
      std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0;
  const auto given =
      parse_arguments(asks_for_help ? Arguments{"--help"} : with_hyphens(arguments, options), usage, options);
  if (!given) return std::nullopt;

  if (read.input.empty()) throw InputError("expected the input, as in -i train.de (see -i --help)");
  if (read.references.empty()) throw InputError("expected references, as in -r train.en (see -i --help)");
  if (read.config.empty())
    throw InputError("expected the worker's config, as in -c dtrain.ini (see -i --help)");
  if (!given->contains("shards"))
    throw InputError("expected the number of shards, as in -s 4 (see -i --help)");
  if (read.work.empty()) throw InputError("-w needs a directory");
  for (std::string* path : {&read.config, &read.input, &read.references, &read.work})
    *path = with_home(*path);
  check_numbers(read);
  read.selection = Selection::parse(selection, "-l");
  read.launch = launch_of(*given);
  read.worker = worker_words(worker, read.launch);
  if (read.launch.is_batch() && !read.is_dry_run) require_scheduler(read.launch);
  drop_idle_shuffling(read);
  return read;
}

}  // namespace shardtrain
