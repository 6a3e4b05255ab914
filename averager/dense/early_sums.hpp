#pragma once

#include "averager/dense/stored_sums.hpp"

namespace shardtrain {

/// The first inputs of a merge, summed while the others are still being trained. The order of the sums is
/// that of a merge of all inputs at once, and so are the bits.
struct EarlySums {
  /// Reading and writing the file of sums costs about as much as adding this many inputs.
  static constexpr std::size_t inputs_per_file_pass = 8;

  /// Opens the inputs that the request has gained since the last call.
  void open_inputs(const MergeRequest& request, const fs::path& base);
  /// Adds the open inputs to the sums of part number `part`. Has the kernel read ahead what is not added
  /// yet. Stops, and leaves valid sums, once `goes_on` returns false.
  void fold(const MergeRequest& request, const std::function<bool()>& goes_on, int part = 0, int parts = 1);
  /// Returns false if the input's slices do not all fit into the page cache, or `goes_on` says so.
  bool read_ahead(const MergeInputs::Input& input, const std::vector<Slice>& slices,
                  const std::function<bool()>& goes_on);

  MergeInputs files;
  StoredSums sums;
  int64_t cached_bytes = 0;
  std::size_t folded_inputs = 0;
  std::size_t inputs_in_file = 0;
};

}  // namespace shardtrain
