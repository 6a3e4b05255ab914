#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/plan/data_index.hpp"
#include "lib/plan/shard_plan.hpp"

// Samples come from an HDF5 file or from a plugin's source. Faults in the data throw InputErrors.
namespace shardtrain {

class Decoders;

/// Reading across a gap of up to this size is cheaper than another call.
constexpr int64_t largest_gap_bytes = 4096;

/// A row of a file, and its place in a buffer.
struct Pick {
  int64_t row;
  int64_t slot;
};

/// The picked rows of a file, and the memory that they are read into.
struct Destination {
  std::span<const Pick> picks;  ///< The picks are sorted by row.
  ElementType type;
  std::byte* first_slot;
  int64_t slot_bytes;
  /// Any thread may call this. It must see every picked value, and may see others, while they are in cache.
  std::function<void(std::span<const std::byte>)> inspect;

  [[nodiscard]] std::byte* place_of(const Pick& pick) const { return first_slot + pick.slot * slot_bytes; }
  /// Removes the first `count` picks and returns a destination for them.
  Destination take(std::size_t count);
};

/// The samples of a dataset, of some of its fields, or of several datasets. The file must outlive them.
class Samples {
 public:
  struct Layout {
    std::string label;  ///< Messages begin with the label, "FILE: dataset 'NAME'".
    int64_t rows = 0;
    int64_t chunk_rows = 1;
    ElementType type = ElementType::f32;  ///< This is the smallest type that holds every value.
    Shape shape;                          ///< The shape is that of one sample.

    [[nodiscard]] int64_t sample_bytes() const { return element_count(shape) * size_of(type); }
  };

  Samples() = default;
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;
  virtual ~Samples() = default;

  [[nodiscard]] const Layout& layout() const { return layout_; }
  /// Reads whole samples into `out`, as their own type or a floating-point one. A missing value is NaN.
  virtual void read(Range rows, ElementType type, std::byte* out) = 0;
  /// Reads the picked rows, decoding no chunk twice. Jobs left in `decoders` may outlive `this` and its file.
  virtual void scatter(Destination destination, Decoders& decoders);
  /// Throws if the metadata shows that some samples cannot be read.
  virtual void check_storage() {}

 protected:
  Layout layout_;
};

/// A numeric field of a table's rows.
struct FieldName {
  std::string name;
  std::string block;  ///< Names the member that pandas has packed the field into, if any.
};

class DataFile {
 public:
  explicit DataFile(std::string path) : path_(std::move(path)) {}
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;
  virtual ~DataFile() = default;

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Returns the numeric datasets and tables that a glob matches.
  [[nodiscard]] virtual std::vector<std::string> datasets_matching(const std::string& pattern) const = 0;
  /// Throws if the dataset is not a table.
  [[nodiscard]] virtual std::vector<FieldName> fields_of(const std::string& dataset) const = 0;
  /// If the dataset is missing, throws an InputError that suggests a similar name.
  [[nodiscard]] virtual std::unique_ptr<Samples> open(const std::string& dataset,
                                                      const std::vector<std::string>& fields,
                                                      const std::string& sample_axis) const = 0;
  /// Throws if the data read since the file was opened cannot be trusted.
  virtual void require_whole() const {}

 private:
  std::string path_;
};

std::unique_ptr<DataFile> open_data_file(const DataConfig& data, const std::string& path);

}  // namespace shardtrain
