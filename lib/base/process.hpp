#pragma once

#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/clock.hpp"
#include "lib/base/files.hpp"

namespace shardtrain {

struct Command {
  std::vector<std::string> words;  ///< A program without a slash is looked up on PATH.
  fs::path directory = ".";
  std::string input;
  /// Says which of this process's variables the command does not get.
  bool (*hides_variable)(std::string_view name) = nullptr;
  int stop_signal = SIGKILL;     ///< Ends it early. SIGKILL follows if it takes more than 5 s.
  int orphan_signal = SIGKILL;   ///< Ends it when this process dies.
  bool shares_errors = false;    ///< A RunningCommand's standard error is then this process's own.
  bool prints_progress = false;  ///< Its time-out starts anew whenever it writes to standard output.
};

struct ExitStatus {
  int code = 0;
  int signal = 0;

  [[nodiscard]] bool is_success() const { return code == 0 && signal == 0; }
  /// "exited with status 1", "was killed by signal 9 (Killed)"
  [[nodiscard]] std::string describe() const;
};

/// A child in a process group of its own. The whole group ends with this object, and with this process,
/// however that dies.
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
  void kill();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct CommandOutcome {
  ExitStatus status;
  bool timed_out = false;
  std::string output;
  std::string errors;

  [[nodiscard]] bool is_success() const { return !timed_out && status.is_success(); }
  /// All that it printed, on one line; or else how it ended.
  [[nodiscard]] std::string words() const;
};

/// A command that runs while its caller does other things.
class RunningCommand {
 public:
  RunningCommand(const Command& command, Seconds timeout);

  /// Nothing while it runs.
  std::optional<CommandOutcome> poll();
  /// Waits for the end, and meanwhile calls `while_waiting` often, which may throw.
  CommandOutcome finish(const std::function<void()>& while_waiting = [] {});
  /// Ends it as a timeout would.
  void give_up() { timeout_ = {}; }
  [[nodiscard]] std::string errors_so_far() const;

 private:
  Descriptor output_;
  Descriptor errors_;
  ChildProcess child_;
  Seconds timeout_;
  Stopwatch age_;
  bool prints_progress_;
  std::int64_t printed_bytes_ = 0;
  Stopwatch since_progress_;
};

/// Runs a command to its end or its time-out. If this process is interrupted, kills it and throws
/// Interrupted.
CommandOutcome run_command(const Command& command, Seconds timeout = Seconds::max());

}  // namespace shardtrain
