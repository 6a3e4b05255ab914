#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "common/config/config.hpp"
#include "common/element_type.hpp"

namespace shardtrain {

/// How one input or target is stored, in every file.
struct StoredColumn {
  std::string dataset;
  ElementType type = ElementType::f32;  ///< In memory; the file's own where possible.
  Shape shape;                          ///< Of one sample.

  [[nodiscard]] int64_t sample_bytes() const { return element_count(shape) * size_of(type); }
};
SHARDTRAIN_RECORD(StoredColumn, dataset, type, shape)

struct IndexedFile {
  std::string path;
  int64_t first_sample = 0;  ///< Samples are numbered through all the files.
  int64_t samples = 0;
  int64_t chunk_samples = 1;  ///< Of its bulkiest dataset; 1 if that is contiguous.
};
SHARDTRAIN_RECORD(IndexedFile, path, first_sample, samples, chunk_samples)

/// What is in the files of the training or the validation data.
struct DataIndex {
  std::vector<IndexedFile> files;
  std::vector<StoredColumn> columns;  ///< The inputs, then the targets.

  [[nodiscard]] int64_t samples() const {
    return files.empty() ? 0 : files.back().first_sample + files.back().samples;
  }
  [[nodiscard]] const IndexedFile& file_holding(int64_t sample) const {
    return *(std::ranges::upper_bound(files, sample, {}, &IndexedFile::first_sample) - 1);
  }
  [[nodiscard]] int64_t sample_bytes() const {
    int64_t bytes = 0;
    for (const StoredColumn& column : columns) bytes += column.sample_bytes();
    return bytes;
  }
};
SHARDTRAIN_RECORD(DataIndex, files, columns)

}  // namespace shardtrain
