#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/loader/data_file.hpp"
#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// A part of a dataset's element. Only a table has several fields, or named ones.
struct Field : FieldName {
  std::size_t offset = 0;
  Shape shape;        ///< The shape is empty for a single value.
  Hdf5Id value_type;  ///< HDF5 can convert this type of one value if it is numeric.
  std::optional<ElementType>
      type;  ///< This is the smallest type that holds every value. Only numbers have one.
};

/// Lists the fields. Nested members are named "outer/inner", and pandas columns as pandas shows them.
std::vector<Field> fields_of(const Hdf5Array& array);

/// Describes the field's values, as in "float32" or "text".
std::string describe_values(const Field& field);

}  // namespace shardtrain
