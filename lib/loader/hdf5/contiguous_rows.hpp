#pragma once

#include <memory>
#include <optional>

#include "lib/base/files.hpp"
#include "lib/loader/data_file.hpp"
#include "lib/loader/decoders.hpp"
#include "lib/loader/hdf5/array.hpp"

namespace shardtrain {

/// Has the system read rows of a contiguous dataset straight to their slots, which spares a copy.
class ContiguousRows : public std::enable_shared_from_this<ContiguousRows> {
 public:
  /// Null unless the file holds the samples just as they are wanted, and they are large enough to gain.
  static std::shared_ptr<const ContiguousRows> of(const Hdf5Array& array, ElementType type,
                                                  int64_t sample_bytes);
  ContiguousRows(std::string label, Descriptor file, int64_t start, int64_t sample_bytes)
      : label_(std::move(label)), file_(std::move(file)), start_(start), sample_bytes_(sample_bytes) {}

  void fetch(Destination destination, Decoders& decoders) const;

 private:
  /// Reads the bytes `part` of each picked sample. `stored` is all that lies between the first and the last.
  void read(const Destination& run, Range part, Range stored, Scratch& scratch) const;

  std::string label_;
  Descriptor file_;  ///< Its own, as HDF5 may have closed the file by the time that a job runs.
  int64_t start_;
  int64_t sample_bytes_;
};

}  // namespace shardtrain
