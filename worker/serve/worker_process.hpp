#pragma once

#include <deque>
#include <functional>

#include "lib/base/process.hpp"
#include "lib/config/model_config.hpp"

namespace shardtrain {

/// The running program of worker.command. The program gets a line of JSON for each task. Its output goes to
/// the log, except for the lines that are marked as answers.
class WorkerProcess {
 public:
  explicit WorkerProcess(const WorkerConfig& config);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  /// Gives an idle program a moment to end by itself.
  ~WorkerProcess();

  /// Returns the answer, or nothing if the program exited cleanly after an earlier task, as a program that
  /// does one task per start may. `on_progress` is called several times a second, and may throw.
  std::optional<Json> ask(const Json& request, const std::function<void(int64_t samples_done)>& on_progress);

 private:
  struct Pipes;

  /// Removes the lines that have been read, up to the next marked one, and returns its message.
  std::optional<Json> take_message();

  std::unique_ptr<Pipes> pipes_;
  std::optional<ChildProcess> child_;
  std::deque<std::string> last_lines_;
  bool is_busy_ = false;
  bool has_answered_ = false;
};

}  // namespace shardtrain
