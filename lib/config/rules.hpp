#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lib/base/json.hpp"
#include "lib/config/node.hpp"

// The config's schema is built from these rules.
namespace shardtrain::rules {

using Match = std::optional<Json>;

constexpr std::int64_t billion = 1'000'000'000;

/// Checks what the user typed and returns it in canonical form.
struct Rule {
  std::string expected;  ///< This text completes the message "expected ...".
  /// Returns nothing for a value of the wrong kind, and throws for an error nested inside the value.
  std::function<Match(const ConfigNode&)> match;
  Json json_schema;  ///< The schema is for editors, and may accept what `match` refuses.

  [[nodiscard]] Json read(const ConfigNode& node) const;
};

/// Returns a JSON Schema that accepts whatever any of `schemas` accepts.
Json any_of(const std::vector<Json>& schemas);

Rule boolean();
Rule text();
Rule integer(std::int64_t least, std::int64_t most);
Rule number();
Rule positive();
Rule non_negative();
/// Accepts a number from 0 to 1, inclusive.
Rule fraction();
/// Accepts a number of at least 0 and below 1.
Rule proper_fraction();
Rule choice(const std::vector<std::string>& words);

/// Accepts `word`, which becomes `meaning`, or whatever `rule` accepts.
Rule word_or(const std::string& word, const Json& meaning, const Rule& rule);
/// Accepts "auto", which becomes null, or whatever `rule` accepts.
Rule auto_or(const Rule& rule);
Rule list_of(const Rule& item, std::size_t least = 0, std::size_t most = 100'000);
/// Accepts a list that is not empty, or a single item, which becomes a list of one.
Rule one_or_more(const Rule& item, std::size_t most = 100'000);

struct Key {
  std::string name;
  Rule rule;
  Json fallback;  ///< Holds a default that depends on context. The config structs hold all other defaults.
  bool is_required = false;
};
using Keys = std::vector<Key>;

Key required(std::string name, Rule rule);
Rule mapping(const Keys& keys);
/// Accepts a mapping, or the value of its first key alone: `linear: 10` means `linear: {out: 10}`.
Rule mapping_or_first(const Keys& keys);
/// Accepts `{name: adam, lr: 0.1}`, whose keys depend on the name, or just `adam`. The name defaults to
/// `usual`, and is required if `usual` is empty.
Rule named(const std::map<std::string, Keys>& variants, const std::string& usual);
/// Accepts `conv2d: {out: 16}` or just `relu`. The result is a mapping with the word under "kind".
Rule tagged(const std::string& noun, const std::map<std::string, Keys>& variants);

}  // namespace shardtrain::rules
