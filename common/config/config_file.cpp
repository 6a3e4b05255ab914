#include "common/config/config_file.hpp"

#include <algorithm>
#include <cstdlib>

#include "common/config/schema.hpp"
#include "common/text.hpp"

namespace shardtrain {

ConfigFile::ConfigFile(const fs::path& path, const std::vector<Override>& overrides)
    : root_(read_config_file(path)) {
  directory_ = fs::canonical(fs::absolute(path).parent_path());
  if (is_cosmoflow_yaml(root_)) cosmoflow_ = translate_cosmoflow_yaml(root_, directory_);
  for (const Override& change : overrides) apply_override(root_, change);
  Json settings = config_schema().read(root_);
  complete_splits(settings["data"]);
  if (settings.contains("launch")) complete_orchestrator_job(settings["launch"]);
  config_ = Config::from(settings);
  check_combinations();

  LaunchConfig& launch = config_.launch;
  check_job(launch, "launch");
  check_job(launch.orchestrator, "launch.orchestrator");
  // A job that has asked for a GPU must not quietly train without one.
  if (launch.device == "auto" && (launch.gpus > 0 || launch.has_gpu_in_scheduler_args()))
    launch.device = "cuda";
  if (auto& weights = config_.model.weights) {
    const auto [directory, rest] = split_path(*weights);
    weights = directory / rest;
  }
}

const ConfigNode& ConfigFile::column(const std::string& split, const std::string& role,
                                     std::size_t index) const {
  for (const std::string& owner : {split, std::string("data.train")}) {
    if (at(owner).child(role) != nullptr) return at(std::format("{}.{}[{}]", owner, role, index));
  }
  return at(std::format("data.{}[{}]", role, index));
}

std::pair<fs::path, std::string> ConfigFile::split_path(const std::string& typed) const {
  const char* home = std::getenv("HOME");
  if (typed.starts_with("~/") && home != nullptr) return {home, typed.substr(2)};
  return {directory_, typed};
}

/// Gives each split its own inputs and targets. Validation inherits every option that it does not set.
void ConfigFile::complete_splits(Json& data) const {
  for (const std::string role : {"inputs", "targets"}) {
    if (data.contains(role) == data["train"].contains(role)) {
      at("data." + role)
          .fail("expected '{}' once, under 'data' or 'data.train'; found it in {}", role,
                data.contains(role) ? "both" : "neither");
    }
    if (data.contains(role)) data["train"][role] = data[role];
    if (!data.contains("valid")) continue;

    Json columns = data["train"][role];
    const Json own = data["valid"].value(role, columns);
    if (own.size() != columns.size()) {
      at("data.valid." + role)
          .fail("expected {}, as for training; found {}", counted(std::ssize(columns), "dataset"),
                own.size());
    }
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i].update(own[i]);
    data["valid"][role] = columns;
  }
}

void ConfigFile::complete_orchestrator_job(Json& launch) {
  for (const char* key : {"cpus", "memory", "time", "queue", "account", "setup", "scheduler_args"}) {
    if (launch.contains(key) && !launch["orchestrator"].contains(key))
      launch["orchestrator"][key] = launch[key];
  }
}

void ConfigFile::check_job(const JobConfig& job, const std::string& key) const {
  if (!job.warn_signal) return;
  const ConfigNode& place = at(key + ".warn_signal");
  if (job.time && job.warn_signal->seconds >= *job.time) {
    place.fail("would come {} before a time limit of only {}", describe_seconds(job.warn_signal->seconds),
               describe_seconds(*job.time));
  }
  if (config_.launch.launcher == "sge" && (!job.time || job.warn_signal->signal != "USR1")) {
    place.fail("Grid Engine can warn only with USR1, and only if `time` is set");
  }
}

void ConfigFile::check_combinations() const {
  const ModelConfig& model = config_.model;
  if (model.layers.empty() != model.builtin.has_value()) {
    at("model").fail("expected one of 'layers' and 'builtin', found {}", model.builtin ? "both" : "neither");
  }

  if (config_.train.early_stopping && !config_.data.valid)
    at("train.early_stopping").fail("needs validation data, data.valid");
  if (config_.merge.skips_bad_shards() && config_.merge.uses_mpi())
    at("merge.bad_shards").fail("MPI ranks cannot be left out; expected stop");

  const OptimizerConfig& optimizer = config_.train.optimizer;
  if (optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0)) {
    at("train.optimizer.nesterov").fail("needs a momentum above 0, and no dampening");
  }

  const ScheduleConfig& schedule = config_.train.schedule;
  if (schedule.name == ScheduleName::piecewise && schedule.values.size() != schedule.boundaries.size() + 1) {
    at("train.schedule.values")
        .fail("expected {} values, one more than the boundaries; found {}", schedule.boundaries.size() + 1,
              schedule.values.size());
  }
  if (std::ranges::adjacent_find(schedule.boundaries, std::greater_equal{}) != schedule.boundaries.end()) {
    at("train.schedule.boundaries").fail("expected rising numbers, found {}", describe(schedule.boundaries));
  }
}

}  // namespace shardtrain
