#pragma once

#include <format>
#include <map>
#include <string>
#include <vector>

#include "lib/protocol/work_dir.hpp"

namespace shardtrain {

/// Builds the paths that parallelize.rb leaves in its work directory. They start with `root` as typed, as a
/// worker's arguments do. Claims, jobs and logs are in a hidden WorkDir inside.
class DtrainDir {
 public:
  static constexpr const char* hidden_name = ".shardtrain";

  explicit DtrainDir(fs::path root) : root_(std::move(root)) {}

  [[nodiscard]] const fs::path& root() const { return root_; }
  [[nodiscard]] fs::path hidden() const { return root_ / hidden_name; }
  [[nodiscard]] fs::path input(int shard, int epoch) const { return of("shard", shard, epoch) += ".in"; }
  [[nodiscard]] fs::path references(int shard, int epoch) const {
    return of("shard", shard, epoch) += ".refs";
  }
  [[nodiscard]] fs::path weights(int shard, int epoch) const { return of("weights", shard, epoch); }
  [[nodiscard]] fs::path errors(int shard, int epoch) const { return of("out", shard, epoch); }
  [[nodiscard]] fs::path merged(int epoch) const { return root_ / std::format("weights.{}", epoch); }

  /// Returns the path of the DtrainRecord in the hidden directory.
  static fs::path record_in(const WorkDir& hidden) { return hidden / "dtrain.json"; }

 private:
  [[nodiscard]] fs::path of(std::string_view kind, int shard, int epoch) const {
    return root_ / std::format("{}.{}.{}", kind, shard, epoch);
  }

  fs::path root_;
};

/// Opens the WorkDir of the run in `directory`. For a dtrain run, that is the hidden WorkDir.
inline WorkDir open_any_run(const fs::path& directory) {
  const fs::path hidden = DtrainDir(directory).hidden();
  return WorkDir::open(!WorkDir::exists(directory) && WorkDir::exists(hidden) ? hidden : directory);
}

/// Records a dtrain run's progress. Each step replaces the whole record, and a resume trusts nothing else.
struct DtrainRecord {
  std::map<std::string, std::string> basis;  ///< A resume must not change these. Messages show the keys.
  int shards = 0;
  bool cuts_shards = false;  ///< This is false for ready-made shards.
  bool reshards = false;
  int epochs = 0;
  int epochs_begun = 0;  ///< The run owns the files of these epochs, and no others.
  int epochs_merged = 0;
  std::string merged;  ///< This is the fingerprint of the last merged weights.
  /// Holds the fingerprint of each shard's weights in the current epoch, or "" until a worker succeeds.
  std::vector<std::string> trained;
};
SHARDTRAIN_RECORD(DtrainRecord, basis, shards, cuts_shards, reshards, epochs, epochs_begun, epochs_merged,
                  merged, trained)

}  // namespace shardtrain
