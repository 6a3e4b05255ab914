#pragma once

#include <optional>

#include "lib/config/node.hpp"

// These functions read the test.yaml of asynchronous-I/O CosmoFlow, which describes only the data.
namespace shardtrain {

/// What a test.yaml states about its data.
struct CosmoFlowClaims {
  std::optional<std::int64_t> samples_per_file;
  std::optional<std::int64_t> parameters;
  std::vector<std::string> likely_typos;  ///< These are only warnings, as CosmoFlow ignores unknown keys.
};

bool is_cosmoflow_yaml(const ConfigNode& root);

/// Turns `root` into a config with the original CosmoFlow's network and defaults. Any shardtrain sections in
/// the file override those defaults. `directory` is the file's directory.
CosmoFlowClaims translate_cosmoflow_yaml(ConfigNode& root, const std::filesystem::path& directory);

}  // namespace shardtrain
