#include "lib/config/rules.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "lib/base/text.hpp"

namespace shardtrain::rules {
namespace {

using Kind = ConfigNode::Kind;

/// Returns a scalar's text, or an empty string for any other node.
std::string scalar(const ConfigNode& node) { return node.kind == Kind::scalar ? node.text : ""; }

template <class Number>
std::optional<Number> parse(std::string_view digits) {
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc{} || end != digits.end() || !std::isfinite(value)) return std::nullopt;
  return value;
}

Rule number_where(std::string expected, bool (*accepts)(double), Json bounds) {
  bounds["type"] = "number";
  return {std::move(expected),
          [accepts](const ConfigNode& node) -> Match {
            const auto value = parse<double>(scalar(node));
            return value && accepts(*value) ? Match(*value) : std::nullopt;
          },
          bounds};
}

template <class Items, class Name>
std::vector<std::string> names_of(const Items& items, Name name) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.push_back(std::invoke(name, item));
  return names;
}

/// Reads a mapping. An empty value, such as a commented-out section leaves, counts as an absent key.
Json read_keys(const ConfigNode& node, const Keys& keys) {
  Json values = Json::object();
  for (const ConfigNode& child : node.children) {
    const auto key = std::ranges::find(keys, child.name, &Key::name);
    if (key != keys.end()) {
      if (child.kind != Kind::empty) values[child.name] = key->rule.read(child);
    } else if (!child.name.starts_with("x-")) {  // "x-" keys are free for anchors and notes
      ConfigNode place{.key = node.key, .origin = child.origin};
      place.fail("unknown key {}; {}", quote(child.name), suggest(child.name, names_of(keys, &Key::name)));
    }
  }
  for (const Key& key : keys) {
    if (values.contains(key.name)) continue;
    if (key.is_required) node.fail("missing key '{}'; expected {}", key.name, key.rule.expected);
    if (!key.fallback.is_null()) values[key.name] = key.fallback;
  }
  return values;
}

Json or_empty(const Json& schema) { return any_of({schema, {{"type", "null"}}}); }

Json mapping_schema(const Keys& keys) {
  Json schema{{"type", "object"},
              {"properties", Json::object()},
              {"patternProperties", {{"^x-", true}}},
              {"additionalProperties", false}};
  for (const Key& key : keys) {
    Json& value = schema["properties"][key.name] =
        key.is_required ? key.rule.json_schema : or_empty(key.rule.json_schema);
    value["description"] = key.rule.expected;
    if (key.is_required) schema["required"].push_back(key.name);
  }
  return schema;
}

/// Expands a short form into the mapping in which `first_key` has the short form's value.
ConfigNode spelled_out(const ConfigNode& node, const std::string& first_key) {
  ConfigNode full{.kind = Kind::mapping, .key = node.key, .origin = node.origin};
  ConfigNode value = node;
  value.name = first_key;
  if (node.kind == Kind::mapping) {
    full.children = std::exchange(value.children, {});
    value.kind = node.text.empty() ? Kind::empty : Kind::scalar;
  }
  if (value.kind != Kind::empty && full.child(first_key) == nullptr) full.children.push_back(value);
  return full;
}

const Keys& variant_named(const std::string& name, const std::map<std::string, Keys>& variants,
                          const ConfigNode& place, std::string_view noun) {
  const auto variant = variants.find(name);
  if (variant == variants.end()) {
    place.fail("unknown {} {}; {}", noun, quote(name),
               suggest(name, names_of(variants, [](const auto& entry) { return entry.first; })));
  }
  return variant->second;
}

}  // namespace

Json Rule::read(const ConfigNode& node) const {
  Match value = match(node);
  if (!value) node.fail("expected {}, found {}", expected, node.describe());
  return *std::move(value);
}

Json any_of(const std::vector<Json>& schemas) {
  Json choices = Json::array();
  for (const Json& schema : schemas) {
    for (const Json& choice : schema.value("anyOf", Json::array({schema}))) choices.push_back(choice);
  }
  return {{"anyOf", choices}};
}

Rule boolean() {
  return {"true or false",
          [](const ConfigNode& node) -> Match {
            bool value = false;
            return YAML::convert<bool>::decode(YAML::Node(scalar(node)), value) ? Match(value) : std::nullopt;
          },
          {{"type", "boolean"}}};
}

Rule text() {
  return {"text",
          [](const ConfigNode& node) -> Match {
            if (scalar(node).empty() || node.text.find('\0') != std::string::npos) return std::nullopt;
            Json value = node.text;
            try {
              (void)value.dump();
            } catch (const Json::type_error&) {
              node.fail("{} is not UTF-8; save the config in that encoding", node.describe());
            }
            return value;
          },
          {{"type", Json::array({"string", "number", "boolean"})}}};
}

Rule integer(std::int64_t least, std::int64_t most) {
  return {std::format("a whole number from {} to {}", least, most),
          [=](const ConfigNode& node) -> Match {
            auto value = parse<std::int64_t>(scalar(node));
            // 1e6 is accepted. 1.000 is refused, because in some locales it means a thousand.
            const auto real = node.text.find_first_of("eE") != std::string::npos ? parse<double>(scalar(node))
                                                                                 : std::nullopt;
            if (real && std::abs(*real) < 1e15 && std::trunc(*real) == *real) value = std::llround(*real);
            return value && least <= *value && *value <= most ? Match(*value) : std::nullopt;
          },
          {{"type", "integer"}, {"minimum", least}, {"maximum", most}}};
}

Rule number() {
  return number_where("a number", [](double) { return true; }, Json::object());
}

Rule positive() {
  return number_where("a number above 0", [](double x) { return x > 0; }, {{"exclusiveMinimum", 0}});
}

Rule non_negative() {
  return number_where("a number of at least 0", [](double x) { return x >= 0; }, {{"minimum", 0}});
}

Rule fraction() {
  return number_where("a number from 0 to 1", [](double x) { return x >= 0 && x <= 1; },
                      {{"minimum", 0}, {"maximum", 1}});
}

Rule proper_fraction() {
  return number_where("a number of at least 0 and below 1", [](double x) { return x >= 0 && x < 1; },
                      {{"minimum", 0}, {"exclusiveMaximum", 1}});
}

Rule choice(const std::vector<std::string>& words) {
  return {(words.size() > 1 ? "one of " : "") + join(words),
          [words](const ConfigNode& node) -> Match {
            return std::ranges::count(words, scalar(node)) > 0 ? Match(node.text) : std::nullopt;
          },
          {{"enum", words}}};
}

Rule word_or(const std::string& word, const Json& meaning, const Rule& rule) {
  return {std::format("'{}' or {}", word, rule.expected),
          [=](const ConfigNode& node) { return scalar(node) == word ? Match(meaning) : rule.match(node); },
          any_of({choice({word}).json_schema, rule.json_schema})};
}

Rule auto_or(const Rule& rule) { return word_or("auto", Json(), rule); }

Rule list_of(const Rule& item, std::size_t least, std::size_t most) {
  return {std::format("a list, each item {}", item.expected),
          [=](const ConfigNode& node) -> Match {
            if (node.kind != Kind::list) return std::nullopt;
            if (const std::size_t size = node.children.size(); size < least || size > most) {
              node.fail("expected {} {}, found {}", size < least ? "at least" : "at most",
                        counted(static_cast<std::int64_t>(size < least ? least : most), "item"), size);
            }
            Json items = Json::array();
            for (const ConfigNode& child : node.children) items.push_back(item.read(child));
            return items;
          },
          {{"type", "array"}, {"items", item.json_schema}, {"minItems", least}, {"maxItems", most}}};
}

Rule one_or_more(const Rule& item, std::size_t most) {
  const Rule list = list_of(item, 1, most);
  return {item.expected + ", or a list of such",
          [item, list](const ConfigNode& node) -> Match {
            if (node.kind == Kind::list) return list.match(node);
            const Match single = item.match(node);
            return single ? Match(Json::array({*single})) : std::nullopt;
          },
          any_of({item.json_schema, list.json_schema})};
}

Key required(std::string name, Rule rule) {
  return {.name = std::move(name), .rule = std::move(rule), .is_required = true};
}

Rule mapping(const Keys& keys) {
  return {keys.empty() ? "no options" : std::format("a mapping with keys such as '{}'", keys.front().name),
          [keys](const ConfigNode& node) -> Match {
            if (node.kind == Kind::list || node.kind == Kind::scalar || !node.text.empty())
              return std::nullopt;
            return read_keys(node, keys);
          },
          mapping_schema(keys)};
}

Rule mapping_or_first(const Keys& keys) {
  if (keys.empty()) return mapping(keys);
  return {keys.front().rule.expected + ", or a mapping",
          [keys](const ConfigNode& node) -> Match {
            const bool is_short = node.kind == Kind::scalar || node.kind == Kind::list;
            if (is_short && !keys.front().rule.match(node)) return std::nullopt;
            return read_keys(spelled_out(node, keys.front().name), keys);
          },
          any_of({keys.front().rule.json_schema, mapping_schema(keys)})};
}

Rule named(const std::map<std::string, Keys>& variants, const std::string& usual) {
  const Rule name = choice(names_of(variants, [](const auto& entry) { return entry.first; }));
  std::vector<Json> forms{name.json_schema};
  for (auto [word, keys] : variants) {
    keys.push_back({.name = "name", .rule = choice({word}), .is_required = word != usual});
    forms.push_back(mapping_schema(keys));
  }
  return {name.expected + ", or a mapping with that as 'name'",
          [=](const ConfigNode& typed) -> Match {
            const ConfigNode node = spelled_out(typed, "name");
            const ConfigNode* given = node.child("name");
            if (given != nullptr ? given->kind != Kind::scalar : usual.empty()) return std::nullopt;
            Keys keys =
                given != nullptr ? variant_named(given->text, variants, *given, "name") : variants.at(usual);
            keys.insert(keys.begin(), {"name", name, usual});
            return read_keys(node, keys);
          },
          any_of(forms)};
}

Rule tagged(const std::string& noun, const std::map<std::string, Keys>& variants) {
  std::vector<std::string> bare_words;
  Keys with_options;
  for (const auto& [word, keys] : variants) {
    if (std::ranges::none_of(keys, &Key::is_required)) bare_words.push_back(word);
    with_options.push_back({word, mapping_or_first(keys)});
  }
  Json one_key = mapping_schema(with_options);
  one_key.update({{"minProperties", 1}, {"maxProperties", 1}});
  return {
      std::format("a {0}, written 'NAME' or 'NAME: OPTIONS'", noun),
      [=](const ConfigNode& node) -> Match {
        const bool is_bare = node.kind == Kind::scalar;
        if (!is_bare && !node.text.empty() && node.child(node.text) == nullptr) return std::nullopt;
        if (!is_bare && (node.kind != Kind::mapping || node.children.empty())) return std::nullopt;
        if (node.children.size() > 1) {
          node.fail("expected one {}, found the keys {}; put its options in braces, or indent them further",
                    noun, quote(join(names_of(node.children, &ConfigNode::name))));
        }
        const ConfigNode options = is_bare
                                       ? ConfigNode{.name = node.text, .key = node.key, .origin = node.origin}
                                       : node.children[0];
        Json value = mapping_or_first(variant_named(options.name, variants, node, noun)).read(options);
        value["kind"] = options.name;
        return value;
      },
      any_of({choice(bare_words).json_schema, one_key})};
}

}  // namespace shardtrain::rules
