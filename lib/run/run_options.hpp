#pragma once

#include <string>
#include <vector>

#include "lib/base/program.hpp"
#include "lib/config/config_file.hpp"
#include "lib/run/run.hpp"

namespace shardtrain {

/// The flags that `orchestrate` and a worker that trains alone have in common.
class RunOptions {
 public:
  /// Adds the flags to `options`; parsing then fills this object.
  explicit RunOptions(po::options_description& options);
  RunOptions(const RunOptions&) = delete;
  RunOptions& operator=(const RunOptions&) = delete;

  /// Adds a flag, such as "epochs,e", that sets a config key.
  void add_setting(po::options_description& options, const std::string& flag, const char* value_name,
                   const std::string& key);

  /// Returns shell completions for config keys and their values. This object must outlive the result.
  [[nodiscard]] ValueHints hints() const;

  /// Keeps the words after `--` as the script's command, and returns the arguments before it.
  Arguments take_script(const Arguments& arguments);

  /// Reads the config. The `forced` settings override the user's.
  [[nodiscard]] ConfigFile read_config(const std::vector<Override>& forced = {}) const;
  /// Returns the setup to run. First checks a new run's start files and that -o can be written, so that no
  /// training is wasted.
  [[nodiscard]] Setup prepare(Setup setup) const;
  /// A run on null data has a directory of its own, and always starts anew.
  [[nodiscard]] std::string directory() const;
  [[nodiscard]] bool starts_anew() const { return fresh || null_data; }

  std::string config;
  Arguments script;
  std::string work = "work";
  std::string output;
  bool fresh = false;
  bool null_data = false;
  std::vector<Override> presets;  ///< These override the config file, but not the user's flags.
  std::vector<std::string> assignments;

 private:
  void check_null_run(const Setup& setup) const;
  void check_start_files(const Setup& setup) const;
  void check_output(const Setup& setup) const;

  std::map<std::string, std::string> keys_by_flag_;
  std::vector<Override> flag_settings_;
};

}  // namespace shardtrain
