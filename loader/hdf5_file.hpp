#pragma once

#include <highfive/H5File.hpp>
#include <span>
#include <string>
#include <vector>

#include "common/data_index.hpp"
#include "common/shard_plan.hpp"

namespace shardtrain {

/// A dataset of numbers whose first axis counts samples.
class Hdf5Dataset {
 public:
  /// Throws an InputError for a dataset of another kind.
  Hdf5Dataset(HighFive::DataSet dataset, const std::string& file, const std::string& name);

  /// "FILE: dataset 'NAME'", to begin a message.
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] const StoredColumn& column() const { return column_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  /// Empty if the dataset is contiguous.
  [[nodiscard]] const Shape& chunk() const { return chunk_; }
  [[nodiscard]] int64_t chunk_rows() const { return chunk_.empty() ? 1 : chunk_.front(); }

  /// Reads whole samples into `out`, as `type`.
  void read(Range rows, ElementType type, std::byte* out) const;

 private:
  void inspect_storage();

  HighFive::DataSet dataset_;
  std::string label_;
  StoredColumn column_;
  int64_t rows_ = 0;
  Shape chunk_;
};

/// A file opened read-only and without locks, which many cluster file systems lack.
class Hdf5File {
 public:
  explicit Hdf5File(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Throws an InputError that suggests a name if there is no such dataset.
  [[nodiscard]] Hdf5Dataset dataset(const std::string& name) const;
  /// Throws an InputError if the file has shrunk since it was opened: HDF5 reads zeros past its end.
  void require_whole() const;

 private:
  [[nodiscard]] int64_t size() const;

  std::string path_;
  HighFive::File file_;
  int64_t size_when_opened_;
};

}  // namespace shardtrain
