#pragma once

#include <cstdint>
#include <filesystem>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.hpp"

namespace shardtrain {

/// A value as the user typed it, with aliases and merge keys expanded, together with its origin.
struct ConfigNode {
  enum class Kind : std::uint8_t { empty, scalar, list, mapping };

  Kind kind = Kind::empty;
  std::string text;                  ///< Holds a scalar's text, even after --set makes it a mapping.
  std::vector<ConfigNode> children;  ///< Only lists and mappings have children.
  std::string name;                  ///< The name is the key within the parent, such as "lr".
  std::string key;                   ///< The key is the full path, such as "train.optimizer.lr".
  std::string origin;                ///< The origin is "config.yaml:12", or the flag that set the value.

  [[nodiscard]] const ConfigNode* child(std::string_view child_name) const;
  /// Returns the node at `wanted_key` or, if the user left the key out, the closest node above it.
  [[nodiscard]] const ConfigNode& closest(std::string_view wanted_key) const;
  /// Describes the value for a message, as in "'abc'" or "a list".
  [[nodiscard]] std::string describe() const;

  template <class... Args>
  [[noreturn]] void fail(std::format_string<Args...> format, Args&&... args) const {
    throw InputError("{}: {}{}{}", origin, key, key.empty() ? "" : ": ",
                     std::vformat(format.get(), std::make_format_args(args...)));
  }
};

/// A setting from the command line, which overrides the file.
struct Override {
  std::string key;    ///< Examples are "train.optimizer.lr" and "model.layers[2].dropout".
  std::string value;  ///< The value is YAML text.
  std::string flag;   ///< Messages show the flag as the user typed it.
};

/// Splits the argument of --set.
Override parse_override(const std::string& assignment);

ConfigNode read_config_file(const std::filesystem::path& file);
void apply_override(ConfigNode& root, const Override& change);

}  // namespace shardtrain
