#include "common/setup.hpp"

#include <algorithm>

namespace shardtrain {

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

}  // namespace shardtrain
