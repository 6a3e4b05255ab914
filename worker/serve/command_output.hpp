#pragma once

#include "lib/base/files.hpp"

namespace shardtrain {

/// The file into which worker.command writes weights. It is removed with this object.
class CommandOutput {
 public:
  /// With an empty `target`, the weights are only checked.
  explicit CommandOutput(fs::path target);
  CommandOutput(const CommandOutput&) = delete;
  CommandOutput& operator=(const CommandOutput&) = delete;
  ~CommandOutput();

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// Checks that it has the model's tensors of `start`, and is as finite. Then copies it to the target,
  /// durably and with a checksum.
  void publish(const fs::path& start) const;

 private:
  fs::path target_;
  fs::path path_;
};

}  // namespace shardtrain
