#pragma once

#include <optional>

#include "lib/config/node.hpp"

// The test.yaml of asynchronous-I/O CosmoFlow, which describes data alone.
namespace shardtrain {

/// What such a file claims of its data.
struct CosmoFlowClaims {
  std::optional<std::int64_t> samples_per_file;
  std::optional<std::int64_t> parameters;
  std::vector<std::string> likely_typos;  ///< The original ignores unknown keys, so these are only warnings.
};

bool is_cosmoflow_yaml(const ConfigNode& root);

/// Makes `root` a config with the original's network and defaults, under any sections of a config that it
/// has. `directory` holds the file.
CosmoFlowClaims translate_cosmoflow_yaml(ConfigNode& root, const std::filesystem::path& directory);

}  // namespace shardtrain
