#pragma once

#include "lib/weights/safetensors.hpp"

namespace shardtrain {

/// The temporary file into which worker.command writes weights. The destructor removes the file.
class CommandOutput {
 public:
  /// With an empty `target`, the weights are only checked.
  explicit CommandOutput(fs::path target);
  CommandOutput(const CommandOutput&) = delete;
  CommandOutput& operator=(const CommandOutput&) = delete;
  ~CommandOutput();

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// Checks that the file has the model tensors of `start`, and that no finite tensor has become non-finite.
  /// Then copies the file to the target, durably, with a checksum and with `more` metadata.
  void publish(const fs::path& start, Metadata more = {}) const;

 private:
  fs::path target_;
  fs::path path_;
};

}  // namespace shardtrain
