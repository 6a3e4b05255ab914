#pragma once

#include "lib/protocol/work_dir.hpp"
#include "lib/report/tensorboard/event_records.hpp"

namespace shardtrain {

/// A run's one TensorBoard file. It holds each step once, however often the run is resumed or goes back.
class EventFile {
 public:
  explicit EventFile(WorkDir work) : work_(std::move(work)) {}

  /// Makes the file end with this step.
  void end_with(std::int64_t step, const Measurements& measurements);

 private:
  WorkDir work_;
  fs::path path_;
  std::optional<EventPrefix> written_;  ///< The contents are unknown at first and after a failure.
};

}  // namespace shardtrain
