#pragma once

#include <map>
#include <set>
#include <string>

#include "tests/simulation/file_server.hpp"

namespace shardtrain::simulation {

/// Watches the work directory, and fails the history at the operation that breaks one of the product's
/// promises.
class Checks {
 public:
  void observe(const FileOperation& operation);
  /// Says that a fault has damaged this file, so that the commit which needs it may go.
  void note_damage(const std::string& name) { damaged_.insert(name); }
  /// Says that the work directory has been removed, so that all programs that use it have lost their run.
  void note_removal();

  /// The names of the last commit and its files; none before the first.
  [[nodiscard]] std::vector<std::string> committed_files() const;

 private:
  void check_commit(const std::string& name);
  void check_removal(const std::string& name);
  void check_writer(const FileOperation& operation);
  void note_loss(int pid);

  std::map<std::string, std::vector<std::string>> commits_;  ///< The files of each, by its name.
  std::set<std::string> damaged_;
  std::set<int> workers_;  ///< Those that have written to the directory.
  int claim_holder_ = 0;
  std::map<int, double> lost_at_;  ///< When each process lost its run.
  std::set<int> late_writers_;     ///< Threads.
};

}  // namespace shardtrain::simulation
