#include "lib/config/node.hpp"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/parser.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <map>
#include <sstream>

#include "lib/base/files.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

using Kind = ConfigNode::Kind;

constexpr std::uintmax_t largest_file = 4 << 20;
constexpr std::size_t deepest_nesting = 32;
constexpr std::size_t most_values = 200'000;
constexpr std::size_t most_text = 16 << 20;

/// Builds the tree from the parser's events. yaml-cpp's own tree would drop later documents, and leave
/// aliases to be expanded without a limit.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string source, bool with_lines) : source_(std::move(source)), with_lines_(with_lines) {}

  [[nodiscard]] std::string origin(const YAML::Mark& mark) const {
    return with_lines_ && !mark.is_null() ? std::format("{}:{}", source_, mark.line + 1) : source_;
  }
  ConfigNode take_root() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // Empty documents are allowed, as a closing "---" makes one, but the parser can yield them endlessly.
    if (++documents_ > 3) throw InputError("{}: expected one YAML document, found more", origin(mark));
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({.origin = origin(mark)}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    add({.kind = Kind::scalar, .text = text, .origin = origin(mark)}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      throw InputError("{}: an alias refers to a value that holds it", origin(mark));
    charge_for_copy(found->second, open_.size());
    ConfigNode copy = found->second;
    copy.origin = origin(mark);
    add(std::move(copy), YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::list, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::mapping, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override {
    open_.back().node.children = pair_up(std::move(open_.back().node.children));
    close();
  }

 private:
  struct OpenNode {
    ConfigNode node;
    YAML::anchor_t anchor;
  };

  void open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    open_.push_back({{.kind = kind, .origin = origin(mark)}, anchor});
    charge(open_.back().node, open_.size());
  }

  void close() {
    OpenNode closed = std::move(open_.back());
    open_.pop_back();
    add(std::move(closed.node), closed.anchor);
  }

  void add(ConfigNode node, YAML::anchor_t anchor) {
    charge(node, open_.size());
    if (anchor != YAML::NullAnchor) {
      charge_for_copy(node, open_.size());
      anchors_[anchor] = node;
    }
    if (!open_.empty()) {
      open_.back().node.children.push_back(std::move(node));
    } else if (node.kind != Kind::empty) {
      if (root_.kind != Kind::empty) node.fail("expected one YAML document, found a second");
      root_ = std::move(node);
    }
  }

  void charge(const ConfigNode& node, std::size_t depth) {
    if (depth > deepest_nesting) node.fail("nested more than {} levels deep", deepest_nesting);
    text_bytes_ += node.text.size() + node.name.size();
    if (++values_ > most_values || text_bytes_ > most_text) {
      node.fail("more than {} or {} of text, with aliases expanded", counted(most_values, "value"),
                describe_bytes(most_text));
    }
  }

  void charge_for_copy(const ConfigNode& node, std::size_t depth) {
    charge(node, depth);
    for (const ConfigNode& child : node.children) charge_for_copy(child, depth + 1);
  }

  /// Turns alternating keys and values into named values. A mapping's own keys win over those of `<<`.
  static std::vector<ConfigNode> pair_up(std::vector<ConfigNode> events) {
    std::vector<ConfigNode> entries;
    std::vector<ConfigNode> inherited;
    std::map<std::string, std::string> origins;
    for (std::size_t i = 0; i + 1 < events.size(); i += 2) {
      const ConfigNode& key = events[i];
      ConfigNode& value = events[i + 1];
      if (key.kind != Kind::scalar) key.fail("expected a key, found {}", key.describe());
      if (key.text.size() > 200) key.fail("expected a key, found the long text {}", key.describe());
      value.name = key.text;
      value.origin = key.origin;
      if (key.text == "<<") {
        for (const ConfigNode& base : value.kind == Kind::list ? value.children : std::vector{value}) {
          if (base.kind != Kind::mapping) key.fail("'<<' expects mappings, found {}", base.describe());
          inherited.insert(inherited.end(), base.children.begin(), base.children.end());
        }
      } else if (const auto [first, is_new] = origins.emplace(key.text, key.origin); is_new) {
        entries.push_back(std::move(value));
      } else {
        key.fail("duplicate key {}, first given at {}", key.describe(), first->second);
      }
    }
    for (ConfigNode& entry : inherited) {
      if (origins.emplace(entry.name, entry.origin).second) entries.push_back(std::move(entry));
    }
    return entries;
  }

  std::string source_;
  bool with_lines_;
  ConfigNode root_;
  std::vector<OpenNode> open_;
  std::map<YAML::anchor_t, ConfigNode> anchors_;
  int documents_ = 0;
  std::size_t values_ = 0;
  std::size_t text_bytes_ = 0;
};

/// Returns a common cause of syntax errors that is hard to see and that the parser's message omits.
std::string_view flaw_in(std::string_view line) {
  if (line.find('\t') < line.find_first_not_of(" \t"))
    return "is indented with a tab, where YAML needs spaces";
  if (line.starts_with("```")) return "is a Markdown fence; remove it";
  if (line.find('\r') < line.size() - 1)
    return "ends in a lone carriage return; save the file with LF or CRLF";
  if (line.substr(0, line.find('#')).find("\u00a0") != std::string_view::npos)
    return "has a no-break space, where YAML needs a plain one";
  return "";
}

std::string syntax_hint(const std::string& text) {
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (const auto flaw = flaw_in(line); !flaw.empty()) return std::format("; line {} {}", number, flaw);
  }
  return "";
}

ConfigNode parse_yaml(const std::string& text, TreeBuilder builder) {
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw InputError("{}: invalid YAML: {}{}", builder.origin(error.mark), quote(error.msg),
                     syntax_hint(text));
  }
  return builder.take_root();
}

void assign_keys(ConfigNode& node) {
  for (std::size_t i = 0; i < node.children.size(); ++i) {
    ConfigNode& child = node.children[i];
    child.key = node.kind == Kind::list ? std::format("{}[{}]", node.key, i)
                                        : node.key + (node.key.empty() ? "" : ".") + child.name;
    assign_keys(child);
  }
}

ConfigNode& descend(ConfigNode& node, const std::string& step, const Override& change) {
  if (node.kind == Kind::list) {
    for (std::size_t i = 0; i < node.children.size(); ++i) {
      if (step == std::to_string(i)) return node.children[i];
    }
    throw InputError("{}: {} is a list of {}, counted from 0; found {}", change.flag, node.key,
                     counted(std::ssize(node.children), "item"), quote(step));
  }
  node.kind = Kind::mapping;
  const auto found = std::ranges::find(node.children, step, &ConfigNode::name);
  if (found != node.children.end()) return *found;
  return node.children.emplace_back(ConfigNode{.name = step, .origin = change.flag});
}

}  // namespace

const ConfigNode* ConfigNode::child(std::string_view child_name) const {
  const auto found = std::ranges::find(children, child_name, &ConfigNode::name);
  return kind == Kind::mapping && found != children.end() ? &*found : nullptr;
}

const ConfigNode& ConfigNode::closest(std::string_view wanted_key) const {
  for (const ConfigNode& node : children) {
    if (wanted_key == node.key || wanted_key.starts_with(node.key + ".") ||
        wanted_key.starts_with(node.key + "[")) {
      return node.closest(wanted_key);
    }
  }
  return *this;
}

std::string ConfigNode::describe() const {
  switch (kind) {
    case Kind::scalar: return quote(text);
    case Kind::list: return children.empty() ? "an empty list" : "a list";
    case Kind::mapping: return "a mapping";
    case Kind::empty: break;
  }
  return "nothing";
}

Override parse_override(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw InputError("--set expects KEY=VALUE, as in train.optimizer.lr=1e-4; found {}", quote(assignment));
  }
  return {assignment.substr(0, equals), assignment.substr(equals + 1), "--set " + quote(assignment)};
}

ConfigNode read_config_file(const fs::path& file) {
  std::string text;
  try {
    if (const std::uintmax_t size = retry_transient_io([&] { return fs::file_size(file); });
        size > largest_file) {
      throw InputError("{}: expected a YAML config of at most {}, found {}", file.string(),
                       describe_bytes(largest_file), describe_bytes(static_cast<double>(size)));
    }
    text = read_text(file);
  } catch (const std::system_error& error) {
    throw InputError("cannot read the config {}: {}", file.string(), error.code().message());
  }
  ConfigNode root = parse_yaml(text, TreeBuilder(file.string(), /*with_lines=*/true));
  root.origin = file.string();
  if (root.kind != Kind::mapping)
    root.fail("expected the sections data, model and train, found {}", root.describe());
  assign_keys(root);
  return root;
}

void apply_override(ConfigNode& root, const Override& change) {
  std::vector<std::string> steps;
  boost::split(steps, change.key, boost::is_any_of(".[]"));
  std::erase(steps, "");
  if (steps.empty() || steps.size() > deepest_nesting)
    throw InputError("{}: expected a config key", change.flag);
  ConfigNode* node = &root;
  for (const std::string& step : steps) node = &descend(*node, step, change);
  *node = parse_yaml(change.value, TreeBuilder(change.flag, /*with_lines=*/false));
  node->name = steps.back();
  node->origin = change.flag;
  assign_keys(root);
}

}  // namespace shardtrain
