#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "lib/base/shape.hpp"
#include "lib/weights/element_type.hpp"

namespace shardtrain {

/// How one input or target is stored, in every file.
struct StoredColumn {
  std::vector<std::string> datasets;    ///< Several are stacked.
  ElementType type = ElementType::f32;  ///< In memory; the file's own where possible.
  Shape shape;                          ///< Of one sample.
  std::vector<std::string> fields;      ///< Of each dataset, if those are tables.

  [[nodiscard]] int64_t sample_bytes() const { return element_count(shape) * size_of(type); }
  /// That of its first field or dataset.
  [[nodiscard]] const std::string& name() const { return fields.empty() ? datasets.front() : fields.front(); }
};
SHARDTRAIN_RECORD(StoredColumn, datasets, type, shape, fields)

/// For each channel of an input; empty unless that is standardized.
struct Statistics {
  std::vector<double> mean;
  std::vector<double> std;
};
SHARDTRAIN_RECORD(Statistics, mean, std)

struct IndexedFile {
  std::string path;
  int64_t first_sample = 0;  ///< Stored samples are numbered through all the files.
  int64_t samples = 0;
  int64_t chunk_samples = 1;  ///< Of its bulkiest dataset; 1 if that is contiguous.
};
SHARDTRAIN_RECORD(IndexedFile, path, first_sample, samples, chunk_samples)

/// Validation by fraction. The stored samples are cut into even parts, and a run is drawn from each.
struct Holdout {
  int64_t drawn = 0;
  int64_t seed = 0;
  bool takes_drawn = false;     ///< Else the split has all the others.
  std::optional<int64_t> runs;  ///< Else each run is one sample.
};
SHARDTRAIN_RECORD(Holdout, drawn, seed, takes_drawn, runs)

/// Single samples stand for the data best, but share every chunk with training. So runs are of one to four
/// chunks where that still leaves many.
std::optional<int64_t> choose_holdout_runs(int64_t drawn, int64_t chunk_samples);

/// What is in the files of the training or the validation data. A split numbers its own samples from 0.
struct DataIndex {
  std::vector<IndexedFile> files;
  std::vector<StoredColumn> columns;  ///< The inputs, then the targets.
  std::optional<Holdout> holdout;

  [[nodiscard]] int64_t samples() const { return samples_before(stored_samples()); }
  [[nodiscard]] int64_t stored_samples() const {
    return files.empty() ? 0 : files.back().first_sample + files.back().samples;
  }
  [[nodiscard]] int64_t stored_number(int64_t sample) const;
  /// How many of the split's samples are stored before that one.
  [[nodiscard]] int64_t samples_before(int64_t stored_number) const;
  [[nodiscard]] const IndexedFile& file_holding(int64_t stored_number) const {
    return *(std::ranges::upper_bound(files, stored_number, {}, &IndexedFile::first_sample) - 1);
  }
  /// 1 for samples that only worker.command reads.
  [[nodiscard]] int64_t sample_bytes() const;
};
SHARDTRAIN_RECORD(DataIndex, files, columns, holdout)

}  // namespace shardtrain
