#pragma once

#include <string>
#include <vector>

#include "lib/base/shape.hpp"

namespace shardtrain {

struct FieldSummary {
  std::string name;    ///< The name is empty unless the dataset is a table.
  std::string values;  ///< Describes the values, as in "float32" or "text".
  Shape shape;
  bool holds_numbers = false;
};

struct DatasetSummary {
  std::string name;
  Shape shape;
  int64_t element_bytes = 0;
  std::vector<FieldSummary> fields;
  Shape chunk;
  std::vector<std::string> notes;  ///< Notes name the filters, virtual sources and packing attributes.
  std::string fault;               ///< Says why the dataset cannot be read, or is empty.
  bool is_from_matlab = false;
  bool is_from_pandas = false;
  bool is_auxiliary = false;  ///< The dataset holds no samples, but for example an index or a coordinate.

  [[nodiscard]] bool is_table() const { return !fields.empty() && !fields.front().name.empty(); }
};

/// Lists the datasets of an HDF5 file, reading only its metadata.
std::vector<DatasetSummary> list_contents(const std::string& path);

}  // namespace shardtrain
