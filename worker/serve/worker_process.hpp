#pragma once

#include <deque>
#include <functional>

#include "lib/base/process.hpp"
#include "lib/config/model_config.hpp"

namespace shardtrain {

/// The running program of worker.command. The program gets lines of JSON. Its output goes to the log, except
/// for the lines that are marked as messages.
class WorkerProcess {
 public:
  /// Starts the program or, if is_attached(), connects to it.
  explicit WorkerProcess(const WorkerConfig& config);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  /// Gives an idle program a moment to end by itself.
  ~WorkerProcess();

  /// Returns whether a script has started this process. The script then keeps its terminal, and its debugger.
  static bool is_attached();

  void send(const Json& message);
  /// Returns the next message, or nothing once the program has ended. `while_waiting` is called several times
  /// a second, and may throw.
  std::optional<Json> receive(const std::function<void()>& while_waiting);
  /// Notes that the program has answered, and waits for its next task.
  void note_answer() { is_busy_ = false; }

  /// Returns how the program ended, once receive() has returned nothing.
  [[nodiscard]] const ExitStatus& status() const { return status_.value(); }
  /// Returns the last lines that the program has printed since the previous call, at most `most` of them.
  std::vector<std::string> take_lines(std::size_t most);

 private:
  struct Pipes;

  /// Removes the lines that have been read, up to the next marked one, and returns its message.
  std::optional<Json> take_message();

  std::unique_ptr<Pipes> pipes_;
  std::optional<ChildProcess> child_;
  std::optional<ExitStatus> status_;
  std::deque<std::string> last_lines_;
  bool is_busy_ = true;
};

}  // namespace shardtrain
