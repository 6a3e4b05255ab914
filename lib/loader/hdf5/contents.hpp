#pragma once

#include <string>
#include <vector>

#include "lib/base/shape.hpp"

namespace shardtrain {

struct FieldSummary {
  std::string name;    ///< Empty unless the dataset is a table.
  std::string values;  ///< "float32", "text"
  Shape shape;
  bool holds_numbers = false;
};

struct DatasetSummary {
  std::string name;
  Shape shape;
  int64_t element_bytes = 0;
  std::vector<FieldSummary> fields;
  Shape chunk;
  std::vector<std::string> notes;  ///< Its filters, and whether it is virtual or packed.
  std::string fault;               ///< Why it cannot be read.
  bool is_from_matlab = false;
  bool is_from_pandas = false;
  bool is_auxiliary = false;  ///< An index, a coordinate, or something else that holds no samples.

  [[nodiscard]] bool is_table() const { return !fields.empty() && !fields.front().name.empty(); }
};

/// The datasets of an HDF5 file, from its metadata.
std::vector<DatasetSummary> list_contents(const std::string& path);

}  // namespace shardtrain
