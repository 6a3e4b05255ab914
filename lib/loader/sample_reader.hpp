#pragma once

#include <list>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "lib/loader/data_file.hpp"
#include "lib/loader/sample_buffer.hpp"
#include "lib/loader/value_check.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {

/// Reads any samples of a split in file order, decoding each chunk once. A reader is not thread-safe.
class SampleReader {
 public:
  static constexpr std::size_t most_open_files = 16;

  /// `setup` must outlive the reader. The buffers hold the columns in `columns`, by default all.
  SampleReader(const Setup& setup, Split split, std::optional<Range> columns = std::nullopt);

  /// Reads the samples with these numbers, in this order. The buffer is incomplete if `stop` is requested.
  /// The buffer's faults list the values that cannot be trained on, with their file and row.
  SampleBuffer read(const std::vector<int64_t>& samples, const std::stop_token& stop = {});

 private:
  struct Visit;

  [[nodiscard]] std::vector<Pick> picks_for(const std::vector<int64_t>& samples) const;
  const DataFile& open(const std::string& path);
  void start(Visit& visit, const IndexedFile& file, const SampleBuffer& buffer, Decoders& decoders);
  void note_faults(const Visit& visit, const SampleBuffer& buffer) const;

  const DataConfig* data_;
  const DataIndex* index_;
  int decode_threads_;
  std::vector<ColumnConfig> configs_;  ///< This vector and the next two have one entry for each column.
  std::vector<StoredColumn> columns_;
  std::vector<ValueCheck> checks_;
  std::list<std::unique_ptr<DataFile>> open_files_;  ///< The most recently used file is first.
};

}  // namespace shardtrain
