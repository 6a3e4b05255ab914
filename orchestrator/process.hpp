#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/clock.hpp"
#include "common/files.hpp"

namespace shardtrain {

struct Command {
  std::vector<std::string> words;  ///< A program without a slash is looked up on PATH.
  fs::path directory = ".";
};

struct ExitStatus {
  int code = 0;
  int signal = 0;

  [[nodiscard]] bool is_success() const { return code == 0 && signal == 0; }
  /// "exited with status 1", "was killed by signal 9 (Killed)"
  [[nodiscard]] std::string describe() const;
};

/// A child in a process group of its own. The whole group ends with this object, and the child also with
/// this process, however that dies.
class ChildProcess {
 public:
  ChildProcess(const Command& command, int input, int output, int errors);
  ChildProcess(ChildProcess&&) noexcept;
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  [[nodiscard]] int pid() const;
  /// Nothing while the child runs.
  std::optional<ExitStatus> poll();
  ExitStatus wait();
  void kill() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct CommandOutcome {
  ExitStatus status;
  std::string output;  ///< With standard error, less the last line break.
};

/// Runs a command to its end. If this process is interrupted, kills it and throws Interrupted.
CommandOutcome run_command(const Command& command);

}  // namespace shardtrain
