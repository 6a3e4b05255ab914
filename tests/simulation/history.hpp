#pragma once

#include <deque>
#include <set>
#include <string>

#include "lib/plan/setup.hpp"
#include "tests/simulation/checks.hpp"
#include "tests/simulation/cluster.hpp"

namespace shardtrain::simulation {

/// The number of different models that a history can train.
constexpr int training_variants = 12;
/// The variant that scenarios use. It has three shards, and more epochs than the others.
constexpr int scenario_variant = 5;

/// One run on the simulated cluster, whose user repeats the command until it has succeeded.
class History {
 public:
  /// `variant` chooses the settings that decide the result.
  explicit History(int variant);

  void draw_launch_settings();
  /// Starts the command unless that has been done, and repeats it until it succeeds.
  void run_to_end();
  /// Starts the command once more, by default on a host that is drawn.
  void start_orchestrator(std::string host = "");
  /// Says that a fault which has fired may end an orchestrator with a message that holds `cause`.
  void allow_failure(const std::string& cause) { allowed_causes_.insert(cause); }

  Setup setup;
  Cluster cluster;
  Checks checks;
  std::string result;  ///< A fingerprint of the models and the metrics, once the run has ended.
  std::set<std::string> fired_faults;
  int failures = 0;          ///< Orchestrators that have failed, each with an allowed cause.
  bool is_disturbed = true;  ///< No fault fires once this is false.
  bool needs_rerun =
      false;  ///< Damage may have struck after the last check, so the user runs the command again.

 private:
  struct Orchestrator {
    Process* process = nullptr;
    std::string errors;
  };

  /// Waits until no orchestrator runs, and returns whether the last one to be started has succeeded.
  bool await_orchestrators();

  std::deque<Orchestrator> orchestrators_;
  std::size_t judged_ = 0;
  std::set<std::string> allowed_causes_;
};

}  // namespace shardtrain::simulation
