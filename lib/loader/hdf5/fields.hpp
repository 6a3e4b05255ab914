#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/loader/data_file.hpp"
#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// A part of a dataset's element. Only tables have more than one, or give it a name.
struct Field : FieldName {
  std::size_t offset = 0;
  Shape shape;        ///< Empty for a single value.
  Hdf5Id value_type;  ///< Of one value, which HDF5 can convert if it is a number.
  std::optional<ElementType>
      type;  ///< The smallest that holds every value; absent for other things than numbers.
};

/// Nested members are named "outer/inner", and the columns of a pandas table as pandas shows them.
std::vector<Field> fields_of(const Hdf5Array& array);

/// "float32", "text"
std::string describe_values(const Field& field);

}  // namespace shardtrain
