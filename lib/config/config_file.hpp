#pragma once

#include <string_view>
#include <vector>

#include "lib/base/files.hpp"
#include "lib/config/config.hpp"
#include "lib/config/cosmoflow_yaml.hpp"
#include "lib/config/node.hpp"

namespace shardtrain {

/// A user's config, checked as far as possible without the data. The constructor throws InputErrors.
class ConfigFile {
 public:
  /// With `is_script`, worker.command is a PyTorch script, and `path` may be empty.
  explicit ConfigFile(const fs::path& path, const std::vector<Override>& overrides = {},
                      bool is_script = false);

  [[nodiscard]] const Config& config() const { return config_; }
  /// Returns a value only if the file is CosmoFlow's test.yaml.
  [[nodiscard]] const std::optional<CosmoFlowClaims>& cosmoflow() const { return cosmoflow_; }
  /// Returns the node of `key`, or its closest parent, so that later checks can name the file and line.
  [[nodiscard]] const ConfigNode& at(std::string_view key) const { return root_.closest(key); }
  [[nodiscard]] bool has(std::string_view key) const {
    return at(key).key == key && at(key).kind != ConfigNode::Kind::empty;
  }
  /// Like at(), returns the node of entry `index` in the "inputs" or "targets" (`role`) that "data.train" or
  /// "data.valid" (`split`) has or inherits.
  [[nodiscard]] const ConfigNode& column(const std::string& split, const std::string& role,
                                         std::size_t index) const;
  /// Splits a path from the config into the directory that it is relative to, and the rest.
  [[nodiscard]] std::pair<fs::path, std::string> split_path(const std::string& typed) const;

 private:
  void complete_script(bool has_file, bool has_data);
  void complete_splits(Json& data) const;
  static void complete_orchestrator_job(Json& launch);
  void complete_losses();
  void complete_paths();

  fs::path directory_;
  ConfigNode root_;
  Config config_;
  std::optional<CosmoFlowClaims> cosmoflow_;
};

}  // namespace shardtrain
