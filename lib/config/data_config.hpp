#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/json.hpp"
#include "lib/base/shape.hpp"
#include "lib/config/plugin_config.hpp"

namespace shardtrain {

/// An input or a target: its datasets, and the steps between the file and the model.
struct ColumnConfig {
  std::vector<std::string> dataset;  ///< `dataset`, `fields` and `exclude` hold names or globs.
  std::vector<std::string> fields;
  std::vector<std::string> exclude;
  std::string sample_axis = "first";
  Json missing = "error";  ///< The value is "error", "mean" or a number.
  std::string channels = "first";
  std::optional<Shape> shape;
  std::string transform = "none";
  double scale = 1;
  double offset = 0;
  bool standardize = false;
  std::string dtype = "auto";
  std::optional<bool> spatial;

  [[nodiscard]] bool keeps_values() const {
    return transform == "none" && scale == 1 && offset == 0 && !standardize && missing == "error";
  }
};

struct SplitConfig {
  std::vector<std::string> files;  ///< The names or globs are as the user typed them.
  std::vector<ColumnConfig> inputs;
  std::vector<ColumnConfig> targets;
  std::optional<double> fraction;
  std::optional<int64_t> samples;  ///< A count replaces `files` if the worker reads its own data.
};

struct AugmentConfig {
  Json flip = false;  ///< `flip` and `rotate` are false, true or a list of axes.
  Json rotate = false;
  Shape crop;
  std::optional<bool> crop_validation;
};

struct DataConfig {
  SplitConfig train;
  std::optional<SplitConfig> valid;
  bool shuffle = true;
  bool reshard = true;
  std::optional<int64_t> buffer_samples;
  int prefetch = 2;
  std::optional<int> decode_threads;
  std::optional<PluginConfig> plugin;
  std::optional<AugmentConfig> augment;

  bool is_null = false;  ///< --null-data sets this field, which is not a config key.
};

}  // namespace shardtrain
