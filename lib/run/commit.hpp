#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/plan/data_fingerprint.hpp"
#include "lib/plan/setup.hpp"
#include "lib/plan/tally.hpp"
#include "lib/protocol/task.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// Where training stands between two rounds.
struct Position {
  int epoch = 0;              ///< Epochs finished.
  int64_t step = 0;           ///< Batches per shard done since then.
  int64_t earlier_steps = 0;  ///< Batches per shard in the finished epochs.
  int shards = 1;             ///< Of the last round. An epoch keeps the count that it began with.
};
SHARDTRAIN_RECORD(Position, epoch, step, earlier_steps, shards)

/// What an epoch has added up to so far.
struct EpochRecord {
  Tally training;
  Tally validation;
  double seconds = 0;
  int retries = 0;
  int left_out = 0;  ///< Results that no merge took.
};
SHARDTRAIN_RECORD(EpochRecord, training, validation, seconds, retries, left_out)

struct BestEpoch {
  int epoch = 0;     ///< From 1.
  double value = 0;  ///< Of `train.monitor`.
  std::string weights;
};
SHARDTRAIN_RECORD(BestEpoch, epoch, value, weights)

/// The last epoch that early stopping counts as better.
struct Gain {
  int epoch = 0;
  double value = 0;  ///< Of `train.monitor`.
  int validations_since = 0;
};
SHARDTRAIN_RECORD(Gain, epoch, value, validations_since)

/// The whole state of a run after a round. Round 0 holds the initial weights.
struct Commit {
  int64_t round = 0;
  std::string setup;
  DataFingerprint data_fingerprint;
  Position position;
  std::string weights;                    ///< With the merged optimizer state, if that is averaged.
  std::string outer_state;                ///< Empty while the merge has no momentum.
  std::vector<std::string> shard_states;  ///< Each shard's optimizer state, if that is kept.
  Tally last_round;
  EpochRecord epoch;  ///< The epoch that the round belonged to.
  std::optional<BestEpoch> best;
  std::optional<Gain> last_gain;
  std::optional<double> first_loss;  ///< Of a typical shard in the first round.
  bool is_disposable = false;        ///< Made by CosmoFlow's command line without --checkpoint=1.
  double round_seconds = 0;
  std::map<int, double> shard_losses;  ///< In the last round, of those that trained.

  [[nodiscard]] bool ends_epoch() const { return round > 0 && position.step == 0; }
  [[nodiscard]] bool stops_early(const TrainConfig& train) const;
  [[nodiscard]] bool finishes(const TrainConfig& train) const {
    return position.epoch >= train.epochs || stops_early(train);
  }
};
SHARDTRAIN_RECORD(Commit, round, setup, data_fingerprint, position, weights, outer_state, shard_states,
                  last_round, epoch, best, last_gain, first_loss, is_disposable, round_seconds, shard_losses)

/// The last commit whose record can be read, whatever the state of its files.
std::optional<Commit> last_readable_commit(const WorkDir& work);
/// Leaves the cause for last_failure(), if it can be written.
void store_failure(const WorkDir& work, int64_t claim, const std::exception& error);
/// Why the last process that held the run has failed, if it has.
std::optional<std::string> last_failure(const WorkDir& work);
/// Throws an Error if the file has been changed.
Setup read_setup(const WorkDir& work, const std::string& name);
/// What is wrong with the first of these weights files that is damaged, or stays missing for `grace` seconds.
/// A file that cannot be read proves nothing, and is a std::system_error. Empty names are skipped.
std::optional<std::string> find_damage(const WorkDir& work, const std::vector<std::string>& names,
                                       double grace);

}  // namespace shardtrain
