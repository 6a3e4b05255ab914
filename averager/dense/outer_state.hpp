#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "averager/dense/rules.hpp"
#include "lib/config/merge_config.hpp"
#include "lib/weights/checksum.hpp"

namespace shardtrain {

/// What the outer optimizer carries from one merge to the next: a velocity for each parameter, and a count.
class OuterState {
 public:
  /// An empty `file` is the state before the first merge. `parameters` are those of the file `whose`.
  OuterState(const fs::path& file, std::vector<TensorEntry> parameters, int shards, const std::string& whose,
             bool caller_verifies = false);

  /// The stored velocities, unless they start from zero.
  [[nodiscard]] const std::optional<TensorFile>& file() const { return file_; }
  /// The settings of the next merge, which this counts.
  OuterStep next_step(const OuterConfig& config);
  /// Fills `velocity` with the stored one of `parameter`, from element `first` on.
  void read(const TensorEntry& parameter, int64_t first, std::span<std::byte> velocity) const;
  /// Begins the file of this state. The velocities follow, in the order of the parameters.
  [[nodiscard]] std::unique_ptr<WeightsWriter> begin_file(const fs::path& path) const;

 private:
  std::optional<TensorFile> file_;
  std::vector<TensorEntry> velocities_;
  int shards_;
  int64_t merges_ = 0;
};

}  // namespace shardtrain
