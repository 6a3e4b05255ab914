#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/pool/messages.hpp"
#include "common/pool/noticeboard.hpp"
#include "common/run/run.hpp"
#include "orchestrator/console.hpp"
#include "orchestrator/launcher.hpp"
#include "orchestrator/task_queue.hpp"

namespace shardtrain {

/// Gets tasks done: keeps workers coming, hands them tasks, and tries again what fails.
class WorkerPool {
 public:
  /// `run` and `console` must outlive the pool.
  WorkerPool(const Run& run, std::unique_ptr<Launcher> launcher, Console& console);

  /// Sets the most jobs at once, which starts as 1.
  void resize(int jobs) { size_ = jobs; }
  /// Returns the results in the order of the tasks. `later` is what the tasks after these will read.
  std::vector<Result> run(const std::vector<Task>& tasks, std::vector<Stretch> later);
  /// Failed attempts since the last call.
  int take_retries() { return std::exchange(retries_, 0); }

  /// Sends all workers away; the next tasks get new ones.
  void dismiss_all();
  /// The same, and gives them a moment to leave.
  void close();

 private:
  struct Worker {
    std::string name;
    std::string host;
    Noticeboard orders;
    int64_t last_order = 0;
    std::string task_id;  ///< Empty while it is idle.
    int64_t samples_done = 0;
  };
  struct Job {
    std::optional<Worker> worker;  ///< From its first report on.
    bool is_dismissed = false;
  };

  void take_news();
  void take_report(const std::string& worker_name, const Report& report);
  void take_end(const JobEnd& end);
  void hand_out_tasks();
  void top_up_jobs();
  void send(const std::string& job_name, Order order);
  void dismiss(const std::string& job_name);
  /// Throws if the task is not to be tried again.
  void fail_task(const std::string& job_name, const Failure& failure);
  [[nodiscard]] std::string describe_log(const std::string& job_name) const;
  [[nodiscard]] int64_t samples_done() const;

  const Run* run_;
  LaunchConfig launch_;
  Console* console_;
  std::unique_ptr<Launcher> launcher_;
  Noticeboard reports_;
  TaskQueue queue_;
  std::vector<Result> stored_results_;
  std::map<std::string, Job> jobs_;
  int size_ = 1;
  int retries_ = 0;
  int false_starts_ = 0;  ///< Jobs in a row that ended before their worker reported.
  Stopwatch since_false_start_;
};

}  // namespace shardtrain
