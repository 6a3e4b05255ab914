#pragma once

#include <fstream>
#include <string>

#include "lib/run/run.hpp"

namespace shardtrain {

/// Tells the user how a run goes, as fully as --quiet and --verbose ask. The run's log gets every line.
class RunLog {
 public:
  /// `run` must outlive this. With `has_status_line`, which its owner draws, a terminal is spared the merges.
  explicit RunLog(Run& run, bool has_status_line = false);
  RunLog(const RunLog&) = delete;
  RunLog& operator=(const RunLog&) = delete;
  ~RunLog() { erase_status_line(); }

  void say(const std::string& line);
  void say_if_verbose(const std::string& line);
  void warn(const std::string& line);
  /// For what the terminal is told in another way.
  void log_only(const std::string& line);

  void tell_start();
  /// Returns whether there was anything to say.
  bool tell_commit();
  void tell_outcome();

 protected:
  [[nodiscard]] const Run& run() const { return *run_; }
  [[nodiscard]] bool can_redraw() const { return can_redraw_; }
  void draw_status_line(const std::string& line);

 private:
  void pass_on_warnings();
  void erase_status_line();

  Run* run_;
  std::ofstream log_;
  bool can_redraw_;
  bool shows_status_line_ = false;
};

}  // namespace shardtrain
