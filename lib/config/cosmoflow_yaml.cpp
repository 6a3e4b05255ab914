#include "lib/config/cosmoflow_yaml.hpp"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "lib/base/files.hpp"
#include "lib/base/text.hpp"
#include "lib/config/rules.hpp"

namespace shardtrain {
namespace {

using Kind = ConfigNode::Kind;

constexpr const char* original_template = "PeterA_2019_05_4parE-rec*.h5";
constexpr const char* original_data =
    "{inputs: [{dataset: 3Dmap, channels: last}], targets: [unitPar], reshard: false, buffer_samples: 128, "
    "prefetch: 1}";
constexpr const char* original_training =
    "{epochs: 1, batch_size: 8, loss: mse, optimizer: {name: adam, eps: 1e-7}, "
    "schedule: {name: piecewise, boundaries: [1600, 2400], values: [2e-3, 2e-4, 2e-5]}}";

/// Returns the child, or null if the key is missing or has no value.
const ConfigNode* given(const ConfigNode& parent, std::string_view name) {
  const ConfigNode* node = parent.child(name);
  return node != nullptr && node->kind != Kind::empty ? node : nullptr;
}

std::optional<std::int64_t> count_in(const ConfigNode& root, std::string_view name) {
  const ConfigNode* node = given(root, name);
  if (node == nullptr) return std::nullopt;
  return rules::integer(1, rules::billion).read(*node).get<std::int64_t>();
}

fs::path data_directory(const ConfigNode& root, const fs::path& beside_file) {
  const ConfigNode& sources = root.closest("sourceDir");
  const ConfigNode* project = given(sources, "prj");
  if (project == nullptr) sources.fail("expected sourceDir to be a mapping whose 'prj' is a directory");
  std::string path = rules::text().read(*project);
  if (const ConfigNode* below = given(root, "subDir"))
    path += "/" + rules::text().read(*below).get<std::string>();
  if (path.starts_with("~/")) return path;
  // The original CosmoFlow resolves the path from the current directory.
  return fs::exists(status_of(path)) ? fs::absolute(path) : beside_file / path;
}

Json files_of(const ConfigNode& indices, const ConfigNode& root, const fs::path& directory) {
  const ConfigNode* typed = given(root, "fnameTmpl");
  const std::string pattern =
      typed != nullptr ? rules::text().read(*typed).get<std::string>() : original_template;
  Json files = Json::array();
  for (const Json& index : rules::one_or_more(rules::integer(0, rules::billion)).read(indices)) {
    const auto named = [&](const std::string& name) {
      return directory / boost::replace_first_copy(name, "*", index.dump());
    };
    // The original CosmoFlow ignores the template, so a file that works there may have a wrong one.
    const bool is_stale =
        !fs::exists(status_of(named(pattern))) && fs::exists(status_of(named(original_template)));
    if (typed != nullptr && !is_stale && std::ranges::count(pattern, '*') != 1)
      typed->fail("expected a file name with one * for the index, found {}", typed->describe());
    files.push_back(named(is_stale ? original_template : pattern).lexically_normal().string());
  }
  return files;
}

/// Overrides `settings` with `typed`. An optimizer or schedule with another name inherits nothing.
void lay_over(ConfigNode& settings, const ConfigNode& typed) {
  const ConfigNode* name = typed.child("name");
  const bool is_other = name != nullptr && name->text != settings.closest(name->key).text;
  if (typed.kind != Kind::mapping || settings.kind != Kind::mapping || is_other) {
    settings = typed;
    return;
  }
  for (const ConfigNode& value : typed.children) {
    const auto old = std::ranges::find(settings.children, value.name, &ConfigNode::name);
    lay_over(old != settings.children.end() ? *old : settings.children.emplace_back(), value);
  }
}

std::vector<std::string> likely_typos(const ConfigNode& root) {
  std::vector<std::string> warnings;
  const auto check = [&](const ConfigNode& parent, const std::vector<std::string>& known,
                         bool has_other_keys) {
    for (const ConfigNode& child : parent.children) {
      if (parent.kind != Kind::mapping || std::ranges::count(known, child.name) > 0) continue;
      const std::string hint = suggest(child.name, known);
      if (!has_other_keys || hint.starts_with("did you mean"))
        warnings.push_back(
            std::format("{}: the key {} is ignored; {}", child.origin, quote(child.name), hint));
    }
  };
  check(root,
        {"frameCnt", "numPar", "parNames", "sourceDir", "subDir", "fnameTmpl", "splitIdx", "data", "model",
         "train", "merge", "launch"},
        /*has_other_keys=*/true);
  check(root.closest("splitIdx"), {"train", "val", "test"}, /*has_other_keys=*/false);
  return warnings;
}

}  // namespace

bool is_cosmoflow_yaml(const ConfigNode& root) {
  return root.child("splitIdx") != nullptr || root.child("sourceDir") != nullptr;
}

CosmoFlowClaims translate_cosmoflow_yaml(ConfigNode& root, const fs::path& directory) {
  ConfigNode config{.kind = Kind::mapping, .origin = root.origin};
  for (const auto& [section, settings] : {std::pair{"data", original_data},
                                          {"model", "{builtin: cosmoflow}"},
                                          {"train", original_training},
                                          {"merge", "{}"},
                                          {"launch", "{}"}}) {
    apply_override(config, {section, settings, root.origin});
  }

  const ConfigNode& splits = root.closest("splitIdx");
  for (const auto& [key, list] : {std::pair{"data.train", "train"}, {"data.valid", "val"}}) {
    const ConfigNode* indices = given(splits, list) != nullptr ? given(splits, list) : given(splits, "test");
    if (indices == nullptr || (indices->kind == Kind::list && indices->children.empty())) continue;
    const Json files = files_of(*indices, root, data_directory(root, directory));
    apply_override(config, {key, json_text(files), indices->origin});
  }
  if (config.closest("data").child("train") == nullptr)
    splits.fail("expected splitIdx to list the indices of files under 'train' or 'test'");

  for (ConfigNode& section : config.children) {
    const ConfigNode* typed = given(root, section.name);
    if (typed == nullptr) continue;
    for (const char* other_model : {"layers", "torchscript", "plugin"}) {
      if (section.name == "model" && typed->child(other_model) != nullptr) section.children.clear();
    }
    lay_over(section, *typed);
  }
  CosmoFlowClaims claims{count_in(root, "frameCnt"), count_in(root, "numPar"), likely_typos(root)};
  root = std::move(config);
  return claims;
}

}  // namespace shardtrain
