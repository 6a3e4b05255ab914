#include "worker/serve/pool_member.hpp"

#include <unistd.h>

#include <array>
#include <cstring>
#include <mutex>

#include "lib/base/activity.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "lib/base/text.hpp"
#include "lib/base/ticker.hpp"
#include "lib/protocol/mailbox.hpp"
#include "lib/protocol/messages.hpp"
#include "lib/protocol/wakeup_socket.hpp"
#include "lib/run/claim.hpp"
#include "worker/serve/time_budget.hpp"

namespace shardtrain {
namespace {

constexpr Seconds longest_pause{2};
const std::string out_of_time = "its time limit is too near for another task";

std::string describe_result(const Task& task, const Result& result) {
  if (task.merge || task.script || task.kind == TaskKind::epoch_end || task.kind == TaskKind::finish)
    return "done";
  if (result.has_fault()) return result.training().fault;
  return std::format("{}, loss {}", counted(result.tally.samples, "sample"),
                     figure(result.tally.mean_loss()));
}

class PoolMember {
 public:
  PoolMember(const WorkDir& work, const std::string& job, double job_age, const WorkerOptions& terms,
             RunTask run_task)
      : work_(work),
        terms_(terms),
        run_task_(std::move(run_task)),
        // A restarted job is a new worker, and must not obey the orders of the job's earlier worker.
        name_(job + "-" + unique_token()),
        job_age_at_start_(job_age),
        orders_(work.orders(name_)),
        reports_(work.reports()),
        budget_(terms.time_limit, terms.warning_lead),
        report_{.job = job, .host = node_name()},
        watch_(2 * terms.heartbeat) {
    make_directory(work.orders(name_));
    guard_.emplace(work.root(), [this] { require_orders(); });
    post([](WorkerStatus&) {});
    heartbeat_.emplace(Seconds(terms.heartbeat), [this] { beat(); });
  }

  /// Returns why the worker leaves, or an empty string if it was ordered to leave.
  std::string serve() {
    for (Stopwatch idle;; pause(idle)) {
      if (const std::optional<Order> order = next_order()) {
        if (!order->task && !order->is_recall) return "";
        if (order->task && !with_budget([&](double now) { return budget_.allows(*order->task, now); }))
          return out_of_time;
        const bool was_paused = !execute(*order);
        if (was_paused && !is_orphaned_ && !is_deregistered_)
          return "its time limit is near; it has saved its task for another";
        idle.restart();
      }
      if (!with_budget([&](double now) { return budget_.allows_more(now); })) return out_of_time;
      if (is_orphaned_) return "its orchestrator is gone";
      if (is_deregistered_) return "its orchestrator no longer knows it";
    }
  }

  void leave(const std::string& reason) {
    heartbeat_.reset();
    log_info("leaving: " + (reason.empty() ? "as ordered" : reason));
    if (!reason.empty() && !is_deregistered_)
      post([&](WorkerStatus& report) { report.exit_reason = reason; });
  }

 private:
  /// The orchestrator deregisters a worker by removing its orders directory. A new run lacks it too.
  void require_orders() {
    if (path_exists(work_.orders(name_))) return;
    is_deregistered_ = true;
    throw Error("its run no longer knows this worker");
  }

  std::optional<Order> next_order() {
    const std::vector<Mailbox::Message> messages = orders_.receive();
    return messages.empty() ? std::nullopt : std::optional(messages.back().content.get<Order>());
  }

  void pause(const Stopwatch& idle) {
    if (!terms_.has_wakeup_socket) return sleep_interruptibly(polling_pause(idle, longest_pause));
    if (!await_wakeup(std::array{STDIN_FILENO}, longest_pause)) is_orphaned_ = true;
    throw_if_interrupted();
  }

  /// Returns false if the task was paused.
  bool execute(const Order& order) {
    {
      const std::scoped_lock lock(mutex_);
      report_ = {.job = report_.job,
                 .host = report_.host,
                 .order = order.number,
                 .task_id = order.task ? order.task->id() : ""};
      samples_done_ = 0;
      current_order_ = order.number;
      note_activity();
    }
    if (!order.task) {
      post([](WorkerStatus&) {});
      return true;
    }
    const Task& task = *order.task;
    try {
      const Result result = attempt(task, std::format("{}-{}", name_, order.number), order.upcoming);
      post([&](WorkerStatus& report) { report.result = result; });
    } catch (const Superseded&) {
      log_info(std::format("{}: dropped, as it is no longer needed", task.describe()));
    } catch (const Paused&) {
      return false;
    } catch (const std::exception& error) {
      Failure failure = Failure::of(error);
      if (failure.kind == FailureKind::transient_io && !task.joint)
        failure.kind = FailureKind::other;  // The error has outlasted the task's own retries.
      log_warning(std::format("{} failed: {}", task.describe(), failure.message));
      post([&](WorkerStatus& report) { report.failure = failure; });
    }
    return true;
  }

  Result attempt(const Task& task, const std::string& name, const std::vector<SampleRange>& upcoming) {
    work_.await_inputs(task, terms_.file_grace);
    const Stopwatch clock;
    TaskPace pace;
    const Result result = run_task_(task, upcoming, WorkDir::attempt_weights(task, name),
                                    [&](int64_t done) { return handle_progress(task, done, pace); });
    write_text(work_ / WorkDir::attempt_result(task, name), seal(result), Durability::cached);
    log_info(
        std::format("{}: {}, {:.3f} s", task.describe(), describe_result(task, result), clock.seconds()));
    const std::scoped_lock lock(mutex_);
    budget_.record(task, std::max(clock.seconds(), task.joint ? 0 : result.tally.seconds));
    return result;
  }

  /// Measures a task's pace since its first batch on this worker.
  struct TaskPace {
    std::optional<int64_t> first_done;
    int64_t reports = 0;
    Stopwatch since_first;
    Stopwatch since_save;
  };

  bool handle_progress(const Task& task, int64_t done, TaskPace& pace) {
    samples_done_ = done;
    throw_if_interrupted();
    if (task.joint) return false;  // The ranks decide together when to stop.
    if (latest_order_ > current_order_) throw Superseded();
    if (is_orphaned_ || is_deregistered_) throw Paused();
    if (task.kind != TaskKind::train || !task.can_pause) return false;

    if (!pace.first_done) {
      pace.first_done = done;
      pace.since_first.restart();
    } else if (done > *pace.first_done) {
      const double seconds = pace.since_first.seconds();
      const double needed = seconds * static_cast<double>(task.samples.positions.size() - done) /
                            static_cast<double>(done - *pace.first_done);
      const double step_seconds = seconds / static_cast<double>(++pace.reports);
      if (with_budget([&](double now) { return budget_.demands_pause(needed, step_seconds, now); }))
        throw Paused();
    }
    const bool is_due = pace.since_save.lap(terms_.save_interval) || take_warning();
    if (is_due) post([](WorkerStatus& report) { report.has_saved = true; }, /*is_urgent=*/false);
    return is_due;
  }

  /// The caller must hold mutex_.
  double job_age() {
    const double now = job_age_at_start_ + since_start_.seconds();
    if (was_warned()) budget_.warn(now);
    return now;
  }

  bool with_budget(const std::function<bool(double now)>& ask) {
    const std::scoped_lock lock(mutex_);
    return ask(job_age());
  }

  /// A status that cannot be written now goes out with the next heartbeat. The write is outside the mutex, so
  /// that one thread's stall does not hold up the other.
  void post(const std::function<void(WorkerStatus&)>& change, bool is_urgent = true) {
    std::unique_lock lock(mutex_);
    change(report_);
    report_.samples_done = samples_done_;
    report_.activity = activity_count;
    report_.seconds_left = budget_.seconds_left(job_age());
    const Json report = report_;
    const int64_t serial = ++serial_;
    lock.unlock();
    try {
      reports_.write(name_, serial, report);
      lock.lock();
      const int64_t outdated =
          std::min(serial, std::exchange(written_serial_, std::max(serial, written_serial_)));
      lock.unlock();
      if (outdated > 0) reports_.erase(name_, outdated);
    } catch (const std::runtime_error& error) {
      if (serial == 1) throw;
      log_warning(error.what());
    }
    if (is_urgent && terms_.has_wakeup_socket) send_wakeup(STDIN_FILENO);
  }

  void beat() {
    post([](WorkerStatus&) {}, /*is_urgent=*/false);
    try {
      const std::map<std::string, int64_t> serials = orders_.serials();
      if (!serials.empty()) latest_order_ = serials.begin()->second;
      if (serials.empty() && !path_exists(work_.orders(name_))) is_deregistered_ = true;
    } catch (const std::system_error& error) {
      log_warning(error.what());
    }
    if (terms_.has_wakeup_socket) return;
    const Json heartbeat = read_heartbeat(work_);
    orchestrator_silence_ += watch_.step();
    if (!heartbeat.empty() && heartbeat != std::exchange(last_heartbeat_, heartbeat))
      orchestrator_silence_ = 0;
    is_orphaned_ = orchestrator_silence_ > terms_.orphan_timeout;
  }

  WorkDir work_;
  WorkerOptions terms_;
  RunTask run_task_;
  std::string name_;
  double job_age_at_start_;
  Stopwatch since_start_;
  Mailbox orders_;
  Mailbox reports_;
  std::atomic<int64_t> samples_done_ = 0;
  int64_t current_order_ = 0;
  std::atomic<int64_t> latest_order_ = 0;
  std::atomic<bool> is_orphaned_ = false;
  std::atomic<bool> is_deregistered_ = false;
  std::optional<WriteGuard> guard_;

  std::mutex mutex_;  ///< The mutex guards the next four fields.
  TimeBudget budget_;
  WorkerStatus report_;
  int64_t serial_ = 0;
  int64_t written_serial_ = 0;

  // Only the heartbeat thread uses the next three fields.
  WatchClock watch_;
  Json last_heartbeat_;
  double orchestrator_silence_ = 0;
  std::optional<Ticker> heartbeat_;
};

}  // namespace

void serve(const WorkDir& work, const std::string& job, double job_age, const WorkerOptions& terms,
           const RunTask& run_task) {
  PoolMember member(work, job, job_age, terms, run_task);
  try {
    member.leave(member.serve());
  } catch (const Interrupted& interrupted) {
    member.leave(std::format("it got signal {} ({})", interrupted.signal, ::strsignal(interrupted.signal)));
    throw;
  }
}

}  // namespace shardtrain
