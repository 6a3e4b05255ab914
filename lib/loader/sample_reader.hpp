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

/// Reads any samples of a split, in file order and with each chunk decoded once. For one thread at a time.
class SampleReader {
 public:
  static constexpr std::size_t most_open_files = 16;

  /// `setup` must outlive this. Its buffers hold the columns in `columns`, by default all.
  SampleReader(const Setup& setup, Split split, std::optional<Range> columns = std::nullopt);

  /// The samples with these numbers, in this order; unfinished if `stop` is requested.
  /// Values that cannot be trained on are among the buffer's faults, with file and row.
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
  std::vector<ColumnConfig> configs_;  ///< One for each column, as the next two have.
  std::vector<StoredColumn> columns_;
  std::vector<ValueCheck> checks_;
  std::list<std::unique_ptr<DataFile>> open_files_;  ///< The last used first.
};

}  // namespace shardtrain
