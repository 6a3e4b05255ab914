#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/config.hpp"
#include "common/data_index.hpp"
#include "common/network.hpp"

namespace shardtrain {

enum class Split : std::uint8_t { train, valid };
NLOHMANN_JSON_SERIALIZE_ENUM(Split, {{Split::train, "train"}, {Split::valid, "valid"}})

/// The config and the data index: all that a task depends on besides its weights. It is stored with the run,
/// so that workers never read the user's config or scan the data.
struct Setup {
  Config config;
  DataIndex train;
  DataIndex valid;  ///< Empty without validation data.

  [[nodiscard]] const DataIndex& index(Split split) const { return split == Split::train ? train : valid; }
  [[nodiscard]] const SplitConfig& columns(Split split) const;

  /// The shapes of one sample as the model sees it. A layer list has one input and one target.
  [[nodiscard]] Shape input_shape(Split split = Split::train) const;
  [[nodiscard]] Shape target_shape(Split split = Split::train) const;
  [[nodiscard]] Network network() const;
  /// The number of classes, if the target holds class numbers rather than values to match.
  [[nodiscard]] std::optional<int64_t> classes() const;

  /// Leaves out the launch settings that change no result.
  [[nodiscard]] Json as_json() const;
  static Setup from(const Json& json);
};

/// A stored sample's shape after the column's `channels` and `shape`.
Shape shape_seen_by_model(const ColumnConfig& column, Shape stored);

/// `shape` without its axes of size 1, whose presence changes no value's meaning.
Shape squeezed(Shape shape);

}  // namespace shardtrain
