#pragma once

#include <optional>
#include <string>
#include <vector>

#include "averager/sparse/selection.hpp"
#include "lib/base/program.hpp"
#include "lib/config/launch_config.hpp"

namespace shardtrain {

/// The command line of dtrain's parallelize.rb, and what shardtrain adds to it. Paths are as typed.
struct DtrainOptions {
  std::string config;
  std::string input;
  std::string references;
  int shards = 0;  ///< With 0, `input` and `references` list ready-made shards.
  int epochs = 10;
  bool randomize = false;
  bool reshard = false;
  int64_t seed = 0;
  std::vector<std::string> worker;  ///< The learner's command begins with these words.
  Selection selection;

  std::string work = "work";
  LaunchConfig launch;
  bool fresh = false;
  bool is_dry_run = false;
};

/// Returns nothing after --help or --version. Warns of options that have no effect.
std::optional<DtrainOptions> read_dtrain_options(const Arguments& arguments);

/// Expands a leading ~/, as the shell does for the paths of parallelize.rb.
std::string with_home(const std::string& path);

}  // namespace shardtrain
