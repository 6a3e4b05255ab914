#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lib/base/json.hpp"
#include "lib/config/node.hpp"

// The vocabulary in which the config's schema is written.
namespace shardtrain::rules {

using Match = std::optional<Json>;

constexpr std::int64_t billion = 1'000'000'000;

/// Checks what the user typed and returns it in its one canonical form.
struct Rule {
  std::string expected;  ///< Completes "expected ...".
  /// Returns nothing for a value of the wrong kind; a fault further inside is thrown.
  std::function<Match(const ConfigNode&)> match;
  Json json_schema;  ///< For editors. It may pass what `match` refuses.

  [[nodiscard]] Json read(const ConfigNode& node) const;
};

/// A JSON Schema that any of these satisfies.
Json any_of(const std::vector<Json>& schemas);

Rule boolean();
Rule text();
Rule integer(std::int64_t least, std::int64_t most);
Rule number();
Rule positive();
Rule non_negative();
/// From 0 to 1.
Rule fraction();
/// From 0 up to, but without, 1.
Rule proper_fraction();
Rule choice(const std::vector<std::string>& words);

/// `word`, which reads as `meaning`, or whatever `rule` takes.
Rule word_or(const std::string& word, const Json& meaning, const Rule& rule);
/// "auto", which reads as null, or whatever `rule` takes.
Rule auto_or(const Rule& rule);
Rule list_of(const Rule& item, std::size_t least = 0, std::size_t most = 100'000);
/// A list that is not empty. A single item may stand for a list of it.
Rule one_or_more(const Rule& item, std::size_t most = 100'000);

struct Key {
  std::string name;
  Rule rule;
  Json fallback;  ///< For a default that depends on context. Others are the config structs' initialisers.
  bool is_required = false;
};
using Keys = std::vector<Key>;

Key required(std::string name, Rule rule);
Rule mapping(const Keys& keys);
/// A mapping for which the value of its first key alone may stand: `linear: 10` for `linear: {out: 10}`.
Rule mapping_or_first(const Keys& keys);
/// `{name: adam, lr: 0.1}`, whose keys depend on the name, or just `adam`. The name defaults to `usual`,
/// unless that is empty.
Rule named(const std::map<std::string, Keys>& variants, const std::string& usual);
/// `conv2d: {out: 16}` or just `relu`. Reads as a mapping with the word under "kind".
Rule tagged(const std::string& noun, const std::map<std::string, Keys>& variants);

}  // namespace shardtrain::rules
