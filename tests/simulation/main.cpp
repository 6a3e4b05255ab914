#include <sys/wait.h>
#include <unistd.h>

#include <boost/program_options/value_semantic.hpp>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <ranges>

#include "lib/base/error.hpp"
#include "lib/base/program.hpp"
#include "lib/base/text.hpp"
#include "tests/simulation/faults.hpp"
#include "tests/simulation/scenarios.hpp"

namespace shardtrain::simulation {
namespace {

constexpr std::string_view usage =
    R"(Runs the orchestrator, workers and averager on a simulated cluster, with faults that are drawn from a seed.

Example: replay one history, and show what its programs said
  simulator --seed 17 --count 1 --trace | grep -v ' | '
)";

constexpr double simulated_time_limit = 1800;
constexpr unsigned real_time_limit = 120;
constexpr int most_faults = 5;
constexpr int replay_interval = 20;
/// With this many histories, a kind of fault that never fires is broken.
constexpr int histories_for_all_kinds = 200;

struct Outcome {
  std::optional<std::string> failure;
  std::string result;
  std::uint64_t hash = 0;
  double seconds = 0;
  int named_failures = 0;
  std::set<std::string> fired_faults;
};
SHARDTRAIN_RECORD(Outcome, failure, result, hash, seconds, named_failures, fired_faults)

/// A history: `script` takes a run of the training `variant` to its end, and `seed` decides all else.
struct Plan {
  std::uint64_t seed;
  int variant;
  std::function<void(History&)> script;
};

Outcome simulate(const Plan& plan) {
  std::optional<History> history;
  run_simulation(plan.seed, simulated_time_limit, [&] { plan.script(history.emplace(plan.variant)); });
  const History& past = history.value();
  return {failure(), past.result, history_hash(), now(), past.failures, past.fired_faults};
}

/// Simulates in a child process, so that no history inherits anything from another, and a crash has a seed.
Outcome simulate_in_child(const Plan& plan) {
  std::string directory =
      (fs::exists("/dev/shm") ? "/dev/shm" : fs::temp_directory_path()) / "simulator-XXXXXX";
  if (::mkdtemp(directory.data()) == nullptr) throw_file_error("make", directory);
  const fs::path report = fs::path(directory) / "outcome.json";
  std::cout.flush();
  const pid_t child = ::fork();
  if (child < 0) throw_file_error("start a process for", directory);
  if (child == 0) {
    ::alarm(real_time_limit);
    file_server.root = fs::canonical(directory) / "work";
    const Outcome outcome = simulate(plan);
    write_json(report, outcome, Durability::cached);
    (void)std::fflush(stdout);
    ::_exit(0);
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  Outcome outcome{.failure = std::format("the simulation crashed: {}", ::strsignal(WTERMSIG(status)))};
  if (status == 0) outcome = read_json(report);
  fs::remove_all(directory);
  return outcome;
}

const std::string& undisturbed_result(int variant) {
  static std::map<int, std::string> results;
  const auto [entry, is_new] = results.try_emplace(variant);
  if (!is_new) return entry->second;
  const bool printed_events = std::exchange(prints_events, false);
  const Outcome outcome = simulate_in_child({0, variant, &History::run_to_end});
  prints_events = printed_events;
  if (outcome.failure) throw Error("the undisturbed run of variant {} failed: {}", variant, *outcome.failure);
  return entry->second = outcome.result;
}

/// Adds up histories, and prints each that fails.
struct Summary {
  int histories = 0;
  int failed = 0;
  int named_failures = 0;
  double seconds = 0;
  std::map<std::string, int> fired;

  /// `options` are those that replay the history, besides its seed.
  void check(const Plan& plan, const std::string& options) {
    Outcome outcome = simulate_in_child(plan);
    if (!outcome.failure && outcome.result != undisturbed_result(plan.variant))
      outcome.failure = "its result is not the undisturbed run's";
    if (!outcome.failure && plan.seed % replay_interval == 0 && !prints_events &&
        simulate_in_child(plan).hash != outcome.hash)
      outcome.failure = "it does not replay exactly";
    ++histories;
    named_failures += outcome.named_failures;
    seconds += outcome.seconds;
    for (const std::string& kind : outcome.fired_faults) ++fired[kind];
    if (!outcome.failure) return;
    ++failed;
    std::cout << std::format("seed {} ({}): {}\n  replay: simulator --seed {} --count 1{} --trace\n",
                             plan.seed, join({outcome.fired_faults.begin(), outcome.fired_faults.end()}),
                             *outcome.failure, plan.seed, options);
  }
};

/// Returns the options that choose `names`, which must be among `known`.
std::string spell_options(const std::string& flag, const Arguments& names, const Arguments& known) {
  std::string options;
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) == 0)
      throw InputError("{}: unknown name {}; {}", flag, quote(name), suggest(name, known));
    options += std::format(" {} {}", flag, name);
  }
  return options;
}

void run_histories(const Arguments& arguments) {
  std::uint64_t first_seed = 1;
  int count = 300;
  Arguments kinds;
  Arguments scripted;
  po::options_description options("Options", 110);
  // clang-format off
  options.add_options()
      ("seed", po::value(&first_seed)->value_name("N"), "the seed of the first history (default: 1)")
      ("count", po::value(&count)->value_name("N"), "how many histories (default: 300, and each scenario once)")
      ("fault", po::value(&kinds)->value_name("KIND"), "draw only this kind of fault; may be repeated")
      ("scenario", po::value(&scripted)->value_name("NAME"), "run this scripted history instead; may be repeated")
      ("trace", po::bool_switch(&prints_events), "print every event; a bar marks file operations");
  // clang-format on
  const auto given = parse_arguments(arguments, usage, options);
  if (!given) return;
  if (count < 1) throw InputError("--count: expected at least 1, found {}", count);
  const auto names = std::views::keys(scenarios());
  const Arguments all_scenarios(names.begin(), names.end());
  const std::string fault_options = spell_options("--fault", kinds, fault_kinds());
  (void)spell_options("--scenario", scripted, all_scenarios);
  if (kinds.empty() && scripted.empty()) kinds = fault_kinds();

  const auto inject_faults = [&](History& history) {
    history.draw_launch_settings();
    for (int left = 1 + choose(most_faults); left > 0; --left)
      schedule_fault(history, kinds[choose(static_cast<int>(kinds.size()))]);
    history.run_to_end();
  };
  Summary summary;
  const auto run_scenarios = [&](std::uint64_t seed, const Arguments& chosen) {
    for (const std::string& name : chosen)
      summary.check({seed, scenario_variant, scenarios().at(name)}, " --scenario " + name);
  };
  if (!given->contains("count")) run_scenarios(first_seed, all_scenarios);
  for (std::uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    run_scenarios(seed, scripted);
    if (!kinds.empty())
      summary.check({seed, static_cast<int>(seed % training_variants), inject_faults}, fault_options);
  }

  std::cout << std::format("histories: {}, over {} of simulated time; failures that named their cause: {}\n",
                           with_commas(summary.histories), describe_seconds(summary.seconds),
                           with_commas(summary.named_failures));
  for (const std::string& kind : kinds)
    std::cout << std::format("{:>7} with {}\n", summary.fired[kind], kind);
  if (summary.failed > 0) throw Error("{} of {} histories failed", summary.failed, summary.histories);
  for (const std::string& kind : kinds) {
    if (summary.fired[kind] == 0 && count >= histories_for_all_kinds)
      throw Error("the fault {} never fired", kind);
  }
}

}  // namespace
}  // namespace shardtrain::simulation

int main(int argc, char** argv) {
  return shardtrain::run_program("simulator", argc, argv, shardtrain::simulation::run_histories);
}
