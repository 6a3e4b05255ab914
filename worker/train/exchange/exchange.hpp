#pragma once

#include <functional>

#include "lib/base/files.hpp"
#include "worker/serve/learner.hpp"

namespace shardtrain {

/// Shares a shard's state with the other shards during training. The base class, for `files` mode, does not.
class Exchange {
 public:
  Exchange() = default;
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  /// Begins a task whose start weights are loaded. A joint `task` covers all shards.
  virtual void begin(const Task& /*task*/, const TaskFiles& /*files*/) {}
  virtual void before_backward(int64_t /*step*/) {}
  /// Returns the fraction of the epoch done before this step, if all shards take the step together.
  virtual std::optional<double> after_backward() { return std::nullopt; }
  /// Returns whether the task ends here. Calls `check_finite`, which throws, before weights leave this shard.
  virtual bool after_step(int64_t /*step*/, const std::function<void()>& /*check_finite*/) { return false; }
  virtual void end(int64_t /*end_step*/, const TaskFiles& /*files*/) {}
  /// Returns this rank's share of the squared drift at the last merge.
  [[nodiscard]] virtual double squared_drift() const { return 0; }
};

}  // namespace shardtrain
