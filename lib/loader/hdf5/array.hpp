#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/loader/hdf5/library.hpp"
#include "lib/plan/shard_plan.hpp"

namespace shardtrain {

struct Filter {
  int number;
  std::string name;
  bool is_available;
};

/// A dataset as it is stored. HDF5 silently reads the missing sources of a virtual dataset as fill values, so
/// this class opens each source itself first.
class Hdf5Array {
 public:
  /// `file` must stay open. `path` is for messages. `depth` counts the virtual datasets above this one.
  Hdf5Array(hid_t file, std::string path, std::string name, int depth = 0);

  /// Returns "FILE: dataset 'NAME'", to begin a message.
  [[nodiscard]] std::string label() const;
  [[nodiscard]] hid_t id() const { return dataset_; }
  [[nodiscard]] hid_t type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// Returns whether the dataset has no values and no shape, like MATLAB's [] and h5py's Empty.
  [[nodiscard]] bool is_void() const { return is_void_; }
  /// Returns whether the dataset is netCDF's stand-in for an axis without a variable, which reads as zeros.
  [[nodiscard]] bool is_placeholder() const;
  /// Returns the chunk shape, which is empty if contiguous. A virtual dataset has its first source's.
  [[nodiscard]] Shape chunk() const;
  [[nodiscard]] const std::vector<Filter>& filters() const { return filters_; }
  [[nodiscard]] std::size_t source_count() const { return sources_.size(); }
  [[nodiscard]] bool has_attribute(const std::string& name) const;
  /// Returns the values of a numeric attribute, or none if there is no such attribute.
  [[nodiscard]] std::vector<double> number_attribute(const std::string& name) const;
  /// Returns the value of a fixed-length text attribute, or an empty string if there is no such attribute.
  [[nodiscard]] std::string text_attribute(const std::string& name) const;

  /// Throws an InputError for a filter or a source that is missing.
  void check_storage() const;
  /// Reads `rows` of `axis`, or everything if there is no axis, converted to `type`.
  void read(std::optional<std::size_t> axis, Range rows, hid_t type, std::byte* out);

 private:
  struct Source {
    std::string file;
    std::string dataset;
    std::vector<Range> fills;  ///< The source fills these ranges of the virtual dataset's axes.
    std::vector<Range> takes;  ///< These ranges of the source's axes are read. Empty means all.
    int64_t values;
  };

  void inspect_storage();
  void check_raw_files() const;
  /// Checks a source, and returns its open file and its chunk shape.
  [[nodiscard]] std::pair<Hdf5Id, Shape> check_source(const Source& source) const;
  /// Opens the sources for as many of `rows` as the limit on open files allows, and returns those rows.
  Range open_sources(std::optional<std::size_t> axis, Range rows);

  hid_t file_;
  std::string path_;
  std::string name_;
  int depth_;
  Hdf5Id dataset_;
  Hdf5Id type_;
  Shape shape_;
  bool is_void_ = false;
  Shape chunk_;
  std::vector<Filter> filters_;
  std::vector<Source> sources_;
  std::map<std::size_t, Hdf5Id> open_sources_;
};

}  // namespace shardtrain
