#pragma once

#include <vector>

#include "lib/run/run.hpp"

namespace shardtrain {

/// Does a round's work: with a pool of workers and the averager program, or within one process.
class Hands {
 public:
  Hands() = default;
  Hands(const Hands&) = delete;
  Hands& operator=(const Hands&) = delete;
  virtual ~Hands() = default;

  /// Returns the results in the order of the tasks. `later` is what the tasks after these will read.
  virtual std::vector<Result> run(const std::vector<Task>& tasks, std::vector<Stretch> later) = 0;
  virtual MergeSummary merge(const MergeRequest& request) = 0;
  virtual void warn(const std::string& message) = 0;
  /// Failed attempts since the last call.
  virtual int take_retries() { return 0; }
};

/// Has the trial step done, and returns its result once `run` has accepted it.
Result play_trial(Run& run, Hands& hands);
/// Trains, merges, validates and commits the next round. It does again whatever it finds damaged.
void play_round(Run& run, Hands& hands);

}  // namespace shardtrain
