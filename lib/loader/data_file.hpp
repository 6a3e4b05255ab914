#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/plan/data_index.hpp"
#include "lib/plan/shard_plan.hpp"

// Where samples come from: an HDF5 file, or what a plugin has opened. Faults of the data are InputErrors.
namespace shardtrain {

class Decoders;

/// Reading across so much is cheaper than another call.
constexpr int64_t largest_gap_bytes = 4096;

/// A row of a file, and its place in a buffer.
struct Pick {
  int64_t row;
  int64_t slot;
};

/// Where the picked rows of a file are to go.
struct Destination {
  std::span<const Pick> picks;  ///< In the order of their rows.
  ElementType type;
  std::byte* first_slot;
  int64_t slot_bytes;
  /// To be shown every value, and perhaps others, while it is in the CPU's cache. Any thread may call it.
  std::function<void(std::span<const std::byte>)> inspect;

  [[nodiscard]] std::byte* place_of(const Pick& pick) const { return first_slot + pick.slot * slot_bytes; }
  /// Hands over the first `count` picks.
  Destination take(std::size_t count);
};

/// The samples of a dataset, of some of its fields, or of several datasets. Its file must outlive it.
class Samples {
 public:
  struct Layout {
    std::string label;  ///< "FILE: dataset 'NAME'", to begin a message.
    int64_t rows = 0;
    int64_t chunk_rows = 1;
    ElementType type = ElementType::f32;  ///< The smallest that holds every value.
    Shape shape;                          ///< Of one sample.

    [[nodiscard]] int64_t sample_bytes() const { return element_count(shape) * size_of(type); }
  };

  Samples() = default;
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;
  virtual ~Samples() = default;

  [[nodiscard]] const Layout& layout() const { return layout_; }
  /// Reads whole samples into `out`, as their own type or a floating-point one. A missing value is NaN.
  virtual void read(Range rows, ElementType type, std::byte* out) = 0;
  /// Likewise, decoding no chunk twice. It may leave jobs to `decoders`, which can outlive this and its file.
  virtual void scatter(Destination destination, Decoders& decoders);
  /// Throws unless all samples can be read, as far as metadata tells.
  virtual void check_storage() {}

 protected:
  Layout layout_;
};

/// A member of a table's rows that holds numbers.
struct FieldName {
  std::string name;
  std::string block;  ///< The member that pandas has packed it into, if any.
};

class DataFile {
 public:
  explicit DataFile(std::string path) : path_(std::move(path)) {}
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;
  virtual ~DataFile() = default;

  [[nodiscard]] const std::string& path() const { return path_; }
  /// The datasets of numbers or tables that a glob matches.
  [[nodiscard]] virtual std::vector<std::string> datasets_matching(const std::string& pattern) const = 0;
  /// Throws if the dataset is no table.
  [[nodiscard]] virtual std::vector<FieldName> fields_of(const std::string& dataset) const = 0;
  /// The error for a missing dataset suggests a name.
  [[nodiscard]] virtual std::unique_ptr<Samples> open(const std::string& dataset,
                                                      const std::vector<std::string>& fields,
                                                      const std::string& sample_axis) const = 0;
  /// Throws if what has been read since the file was opened cannot be trusted.
  virtual void require_whole() const {}

 private:
  std::string path_;
};

std::unique_ptr<DataFile> open_data_file(const DataConfig& data, const std::string& path);

}  // namespace shardtrain
