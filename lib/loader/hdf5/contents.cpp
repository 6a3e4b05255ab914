#include "lib/loader/hdf5/contents.hpp"

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/hdf5/fields.hpp"
#include "lib/loader/hdf5/links.hpp"

namespace shardtrain {
namespace {

void summarise(const Hdf5Array& array, DatasetSummary& summary) {
  summary.shape = array.shape();
  summary.element_bytes = static_cast<int64_t>(H5Tget_size(array.type()));
  for (const Field& field : fields_of(array))
    summary.fields.push_back({field.name, describe_values(field), field.shape, field.type.has_value()});
  for (const Filter& filter : array.filters())
    summary.notes.push_back(filter.name == "deflate" ? "gzip" : filter.name);
  if (array.source_count() > 0)
    summary.notes.push_back("virtual, of " + counted(static_cast<int64_t>(array.source_count()), "source"));
  for (const char* attribute : {"scale_factor", "add_offset", "_FillValue", "missing_value"}) {
    if (array.has_attribute(attribute)) summary.notes.emplace_back(attribute);
  }
  summary.is_from_matlab = array.has_attribute("MATLAB_class");
  summary.is_from_pandas = array.has_attribute("index_kind");
  summary.is_auxiliary = array.is_void() || array.text_attribute("CLASS") == "DIMENSION_SCALE" ||
                         array.text_attribute("MATLAB_class") == "char";
  array.check_storage();
  summary.chunk = array.chunk();
}

}  // namespace

std::vector<DatasetSummary> list_contents(const std::string& path) {
  const Hdf5Id file = open_hdf5(path);
  std::vector<std::string> names = dataset_names(file);
  // The internal datasets of PyTables' indexes and of MATLAB's cells are left out.
  std::erase_if(names, [](const std::string& name) {
    return ("/" + name).find("/_i_") != std::string::npos || name.starts_with("#refs#");
  });
  sort_naturally(names);
  std::vector<DatasetSummary> contents;
  for (const std::string& name : names) {
    DatasetSummary& summary = contents.emplace_back(name);
    try {
      summarise(Hdf5Array(file, path, name), summary);
    } catch (const InputError& error) {
      summary.fault = error.what();
    }
  }
  return contents;
}

}  // namespace shardtrain
