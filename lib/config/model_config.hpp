#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/json.hpp"
#include "lib/config/layer.hpp"
#include "lib/config/plugin_config.hpp"

namespace shardtrain {

struct StartWeights {
  std::string file;
  bool strict = true;
  std::vector<std::string> exclude;
};

struct ModelConfig {
  std::vector<Layer> layers;
  std::optional<std::string> builtin;
  std::optional<std::string> torchscript;
  std::optional<PluginConfig> plugin;
  std::optional<StartWeights> weights;
  std::optional<std::string> optimizer_state;
  std::vector<std::string> freeze;

  /// Returns whether the model is a list of layers, whose shapes and tensors are known without running it.
  [[nodiscard]] bool is_layer_list() const { return !layers.empty() || builtin; }
};

/// This marks a command as a PyTorch script that uses shardtrain.Run. docs/architecture.md has its protocol.
struct ScriptConfig {
  Json given = Json::object();  ///< The user has set these keys, which override the script's values.
  bool has_config_file = false;
  bool has_config_data = false;
  Json facts;  ///< The script says this of itself. The value is null until the trial.
};

struct WorkerConfig {
  std::string command;  ///< The command is shell code.
  // The remaining fields are not config keys.
  std::string directory;
  bool gets_learning_rates = false;
  std::optional<ScriptConfig> script;
};

}  // namespace shardtrain
