#pragma once

#include <list>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "common/setup.hpp"
#include "loader/sample_buffer.hpp"
#include "loader/value_check.hpp"

namespace shardtrain {

class Hdf5Dataset;
class Hdf5File;

/// Reads any samples of a split, in file order and with each chunk decoded once. For one thread at a time.
class SampleReader {
 public:
  static constexpr std::size_t most_open_files = 16;

  /// `setup` must outlive this. Its buffers lack the columns before `first_column`.
  SampleReader(const Setup& setup, Split split, std::size_t first_column = 0);
  SampleReader(const SampleReader&) = delete;
  SampleReader& operator=(const SampleReader&) = delete;
  ~SampleReader();

  /// The samples with these numbers, in this order; unfinished if `stop` is requested.
  /// Values that cannot be trained on are among the buffer's faults, with file and row.
  SampleBuffer read(const std::vector<int64_t>& samples, const std::stop_token& stop = {});

 private:
  struct Pick {
    int64_t row;
    int64_t slot;
  };

  const Hdf5File& open(const std::string& path);
  void read_column(const Hdf5Dataset& dataset, std::size_t column, std::span<const Pick> picks,
                   const SampleBuffer& buffer, const std::stop_token& stop);

  const DataIndex* index_;
  std::vector<StoredColumn> columns_;
  std::vector<ValueCheck> checks_;  ///< One for each column.
  std::list<Hdf5File> open_files_;  ///< The last used first.
  std::vector<std::byte> staging_;
};

}  // namespace shardtrain
