#include "common/setup.hpp"

#include <algorithm>
#include <array>

namespace shardtrain {
namespace {

/// Keys, with all under them, that may differ when a run resumes.
constexpr std::array changeable_keys{
    "data.prefetch",     "train.shards", "train.epochs", "train.optimizer.lr", "train.schedule",
    "train.keep_epochs", "merge.mode",   "merge.every",  "merge.outer",        "launch",
};

/// What identifies a run. Files may move, so their names are left out.
Json identity(const Setup& setup) {
  Json json = setup.as_json();
  Json settings = json["config"];
  if (const auto& weights = setup.config.model.weights)
    settings["model"]["weights"] = fs::path(*weights).filename().string();
  for (const std::string split : {"train", "valid"}) {
    if (settings["data"][split].is_object()) settings["data"][split].erase("files");
    for (Json& file : json[split]["files"]) {
      file.erase("path");
      file.erase("first_sample");
    }
    settings[split + " data"] = json[split];
  }
  return settings;
}

std::string summary(const Json& value) {
  if (value.is_null()) return "unset";
  if (value.is_object()) return "set";
  const bool is_simple = !value.is_array() || value.empty() || value.front().is_primitive();
  return is_simple ? value.dump() : std::format("a list of {}", value.size());
}

void collect_changes(const std::string& key, const Json& before, const Json& after,
                     std::vector<SetupChange>& changes) {
  if (before == after) return;
  if (before.is_object() && after.is_object()) {
    for (const auto& [name, value] : after.items()) {
      collect_changes(key.empty() ? name : std::format("{}.{}", key, name), before.value(name, Json()), value,
                      changes);
    }
  } else if (before.is_array() && after.is_array() && before.size() == after.size() &&
             before[0].is_object()) {
    for (std::size_t i = 0; i < before.size(); ++i) {
      collect_changes(std::format("{}[{}]", key, i), before[i], after[i], changes);
    }
  } else {
    const auto covers = [&](const std::string& allowed) {
      return key == allowed || key.starts_with(allowed + ".");
    };
    changes.push_back({key, std::format("{}: {} -> {}", key, summary(before), summary(after)),
                       std::ranges::any_of(changeable_keys, covers)});
  }
}

}  // namespace

const SplitConfig& Setup::columns(Split split) const {
  return split == Split::valid && config.data.valid ? *config.data.valid : config.data.train;
}

Shape Setup::input_shape(Split split) const {
  return shape_seen_by_model(columns(split).inputs.front(), index(split).columns.front().shape);
}

Shape Setup::target_shape(Split split) const {
  return shape_seen_by_model(columns(split).targets.back(), index(split).columns.back().shape);
}

Network Setup::network() const { return plan_network(config.model, input_shape(), target_shape()); }

std::optional<int64_t> Setup::classes() const {
  if (config.train.loss != Loss::cross_entropy) return std::nullopt;
  const Shape output = network().output();
  if (squeezed(output) == squeezed(target_shape())) return std::nullopt;  // one probability per class
  return output.front();
}

Json Setup::as_json() const {
  Config stored = config;
  stored.launch = {};
  stored.launch.threads = config.launch.threads;
  stored.launch.device = config.launch.device;
  return {{"config", stored.as_json()}, {"train", train}, {"valid", valid}};
}

Setup Setup::from(const Json& json) {
  return {Config::from(json.at("config")), json.at("train"), json.at("valid")};
}

Shape shape_seen_by_model(const ColumnConfig& column, Shape stored) {
  if (column.shape) return *column.shape;
  if (column.channels == "last" && !stored.empty()) std::ranges::rotate(stored, stored.end() - 1);
  return stored;
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

std::vector<SetupChange> compare_setups(const Setup& before, const Setup& after) {
  std::vector<SetupChange> changes;
  Json was_identity = identity(before);
  const Json is_identity = identity(after);
  if (before.config.data.valid.has_value() != after.config.data.valid.has_value()) {
    changes.push_back({"data.valid",
                       after.config.data.valid ? "data.valid: unset -> set" : "data.valid: set -> unset",
                       /*allows_resume=*/true});
    was_identity["data"]["valid"] = is_identity["data"]["valid"];
    was_identity["valid data"] = is_identity["valid data"];
  }
  collect_changes("", was_identity, is_identity, changes);
  for (const Split split : {Split::train, Split::valid}) {
    const std::vector<IndexedFile>& old_files = before.index(split).files;
    const std::vector<IndexedFile>& new_files = after.index(split).files;
    const auto [was, is] =
        std::ranges::mismatch(old_files, new_files, {}, &IndexedFile::path, &IndexedFile::path);
    if (was == old_files.end() || is == new_files.end()) continue;
    changes.push_back({data_files_key, std::format("{}: {} -> {}", data_files_key, was->path, is->path),
                       /*allows_resume=*/true});
  }
  return changes;
}

}  // namespace shardtrain
