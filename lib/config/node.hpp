#pragma once

#include <cstdint>
#include <filesystem>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.hpp"

namespace shardtrain {

/// A value as the user typed it, with aliases and merge keys expanded, and where it came from.
struct ConfigNode {
  enum class Kind : std::uint8_t { empty, scalar, list, mapping };

  Kind kind = Kind::empty;
  std::string text;                  ///< Of a scalar; or of a mapping that --set has made of one.
  std::vector<ConfigNode> children;  ///< Of a list or a mapping.
  std::string name;                  ///< Within a mapping: "lr".
  std::string key;                   ///< From the top: "train.optimizer.lr".
  std::string origin;                ///< "config.yaml:12", or the flag that set it.

  [[nodiscard]] const ConfigNode* child(std::string_view child_name) const;
  /// The node at `wanted_key` or, where the user left that out, the closest one above it.
  [[nodiscard]] const ConfigNode& closest(std::string_view wanted_key) const;
  /// What this is, for a message: "'abc'", "a list".
  [[nodiscard]] std::string describe() const;

  template <class... Args>
  [[noreturn]] void fail(std::format_string<Args...> format, Args&&... args) const {
    throw InputError("{}: {}{}{}", origin, key, key.empty() ? "" : ": ",
                     std::vformat(format.get(), std::make_format_args(args...)));
  }
};

/// A setting from the command line, which wins over the file.
struct Override {
  std::string key;    ///< "train.optimizer.lr" or "model.layers[2].dropout"
  std::string value;  ///< YAML
  std::string flag;   ///< As typed, for messages.
};

/// Splits the argument of --set.
Override parse_override(const std::string& assignment);

ConfigNode read_config_file(const std::filesystem::path& file);
void apply_override(ConfigNode& root, const Override& change);

}  // namespace shardtrain
