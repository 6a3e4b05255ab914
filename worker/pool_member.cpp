#include "worker/pool_member.hpp"

#include <unistd.h>

#include <array>
#include <cstring>
#include <iostream>
#include <mutex>

#include "common/host.hpp"
#include "common/interrupt.hpp"
#include "common/pool/doorbell.hpp"
#include "common/pool/messages.hpp"
#include "common/pool/noticeboard.hpp"
#include "common/run/claim.hpp"
#include "common/text.hpp"
#include "common/ticker.hpp"
#include "worker/time_budget.hpp"

namespace shardtrain {
namespace {

constexpr Seconds longest_pause{2};
const std::string out_of_time = "its time limit is too near for another task";

void log(const std::string& line) { std::cerr << line + "\n"; }

class PoolMember {
 public:
  PoolMember(const WorkDir& work, const std::string& job, double job_age, const Membership& terms)
      : work_(work),
        terms_(terms),
        // A job that is started again is another worker, and must not obey the orders of its first life.
        name_(job + "-" + unique_token()),
        job_age_at_start_(job_age),
        orders_(work.orders(name_)),
        budget_(terms.time_limit, terms.warning_lead),
        reports_(work.reports()),
        report_{.job = job, .host = host_name()},
        watch_(2 * terms.heartbeat) {
    fs::create_directory(work.orders(name_), work.root());
    post([](Report&) {});
    heart_.emplace(Seconds(terms.heartbeat), [this] { beat(); });
  }

  /// Returns why it leaves; empty if it was ordered to.
  std::string serve(const RunTask& run_task) {
    for (Stopwatch idle;; pause(idle)) {
      if (const std::optional<Order> order = next_order()) {
        if (!order->task) return "";
        if (!with_budget([&](double now) { return budget_.allows(*order->task, now); })) return out_of_time;
        carry_out(order->number, *order->task, order->upcoming, run_task);
        idle.restart();
      }
      if (!with_budget([&](double now) { return budget_.allows_more(now); })) return out_of_time;
      if (is_orphaned_) return "its orchestrator is gone";
      if (is_disowned_) return "its orchestrator no longer knows it";
    }
  }

  void leave(const std::string& reason) {
    heart_.reset();
    log("leaving: " + (reason.empty() ? "as ordered" : reason));
    if (!reason.empty() && !is_disowned_) post([&](Report& report) { report.farewell = reason; });
  }

 private:
  std::optional<Order> next_order() {
    const std::vector<Noticeboard::Notice> notices = orders_.news();
    return notices.empty() ? std::nullopt : std::optional(notices.back().content.get<Order>());
  }

  void pause(const Stopwatch& idle) {
    if (!terms_.has_doorbell) return sleep_interruptibly(polling_pause(idle, longest_pause));
    if (!await_doorbells(std::array{STDIN_FILENO}, longest_pause)) is_orphaned_ = true;
    throw_if_interrupted();
  }

  void carry_out(int64_t order, const Task& task, const std::vector<Stretch>& upcoming,
                 const RunTask& run_task) {
    {
      const std::scoped_lock lock(mutex_);
      report_ = {.job = report_.job, .host = report_.host, .order = order, .task_id = task.id()};
      samples_done_ = 0;
    }
    try {
      const Result result = attempt(task, std::format("{}-{}", name_, order), upcoming, run_task);
      post([&](Report& report) { report.result = result; });
    } catch (const std::exception& error) {
      log(std::format("{} failed: {}", task.describe(), error.what()));
      post([&](Report& report) { report.failure = Failure::of(error); });
    }
  }

  Result attempt(const Task& task, const std::string& name, const std::vector<Stretch>& upcoming,
                 const RunTask& run_task) {
    for (const std::string& file : task.files_read()) await_file(work_ / file, terms_.file_grace);
    await_file(work_ / WorkDir::round(task.round), terms_.file_grace);
    const Stopwatch clock;
    const Result result =
        run_task(task, upcoming, WorkDir::attempt_weights(task, name), [this](int64_t done) {
          samples_done_ = done;
          throw_if_interrupted();
        });
    write_json(work_ / WorkDir::attempt_result(task, name), result, Durability::cached);
    log(std::format("{}: {}, loss {}, {:.3f} s", task.describe(), counted(result.tally.samples, "sample"),
                    figure(result.tally.mean_loss()), clock.seconds()));
    const std::scoped_lock lock(mutex_);
    budget_.record(task, clock.seconds());
    return result;
  }

  /// Needs mutex_.
  double job_age() {
    const double now = job_age_at_start_ + since_start_.seconds();
    if (was_warned()) budget_.warn(now);
    return now;
  }

  bool with_budget(const std::function<bool(double now)>& ask) {
    const std::scoped_lock lock(mutex_);
    return ask(job_age());
  }

  /// A report that cannot be written now goes out with the next heartbeat.
  void post(const std::function<void(Report&)>& change, bool is_urgent = true) {
    const std::scoped_lock lock(mutex_);
    change(report_);
    report_.samples_done = samples_done_;
    report_.seconds_left = budget_.seconds_left(job_age());
    try {
      reports_.post(name_, ++serial_, report_);
    } catch (const std::system_error& error) {
      if (serial_ == 1) throw;
      log(error.what());
    }
    if (is_urgent && terms_.has_doorbell) ring_doorbell(STDIN_FILENO);
  }

  void beat() {
    post([](Report&) {}, /*is_urgent=*/false);
    if (std::error_code error; fs::status(work_.orders(name_), error).type() == fs::file_type::not_found)
      is_disowned_ = true;
    if (terms_.has_doorbell) return;
    const Json heartbeat = read_heartbeat(work_);
    orchestrator_silence_ += watch_.step();
    if (!heartbeat.empty() && heartbeat != std::exchange(last_heartbeat_, heartbeat))
      orchestrator_silence_ = 0;
    is_orphaned_ = orchestrator_silence_ > terms_.orphan_timeout;
  }

  WorkDir work_;
  Membership terms_;
  std::string name_;
  double job_age_at_start_;
  Stopwatch since_start_;
  Noticeboard orders_;
  std::atomic<int64_t> samples_done_ = 0;
  std::atomic<bool> is_orphaned_ = false;
  std::atomic<bool> is_disowned_ = false;

  std::mutex mutex_;  ///< For this group.
  TimeBudget budget_;
  Noticeboard reports_;
  Report report_;
  int64_t serial_ = 0;

  // For the heartbeat's thread alone.
  WatchClock watch_;
  Json last_heartbeat_;
  double orchestrator_silence_ = 0;
  std::optional<Ticker> heart_;
};

}  // namespace

void serve(const WorkDir& work, const std::string& job, double job_age, const Membership& terms,
           const RunTask& run_task) {
  PoolMember member(work, job, job_age, terms);
  try {
    member.leave(member.serve(run_task));
  } catch (const Interrupted& interrupted) {
    member.leave(std::format("it got signal {} ({})", interrupted.signal, ::strsignal(interrupted.signal)));
    throw;
  }
}

}  // namespace shardtrain
