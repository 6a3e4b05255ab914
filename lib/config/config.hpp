#pragma once

#include "lib/config/data_config.hpp"
#include "lib/config/launch_config.hpp"
#include "lib/config/merge_config.hpp"
#include "lib/config/model_config.hpp"
#include "lib/config/train_config.hpp"

namespace shardtrain {

/// The config as the programs use it. In every section, each field is named after its key and initialised to
/// the key's default. An empty optional means "auto" or "not given". docs/config.md explains each key.
struct Config {
  DataConfig data;
  ModelConfig model;
  TrainConfig train;
  MergeConfig merge;
  LaunchConfig launch;
  std::optional<WorkerConfig> worker;

  /// Returns null unless the worker is a script.
  [[nodiscard]] const ScriptConfig* script() const {
    return worker && worker->script ? &*worker->script : nullptr;
  }

  [[nodiscard]] Json as_json() const;
  static Config from(const Json& json);
};

}  // namespace shardtrain
