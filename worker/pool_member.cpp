#include "worker/pool_member.hpp"

#include <unistd.h>

#include <array>
#include <iostream>
#include <mutex>

#include "common/host.hpp"
#include "common/pool/doorbell.hpp"
#include "common/pool/messages.hpp"
#include "common/pool/noticeboard.hpp"
#include "common/text.hpp"
#include "common/ticker.hpp"

namespace shardtrain {
namespace {

void log(const std::string& line) { std::cerr << line + "\n"; }

class PoolMember {
 public:
  PoolMember(const WorkDir& work, const Membership& membership)
      : work_(work),
        // A job that is started again is another worker, and must not obey the orders of its first life.
        name_(membership.job + "-" + unique_token()),
        orders_(work.orders(name_)),
        reports_(work.reports()),
        report_{.job = membership.job, .host = host_name()} {
    fs::create_directory(work.orders(name_), work.root());
    post(report_);
    heart_.emplace(membership.heartbeat, [this] { beat(); });
  }

  /// Nothing if the orchestrator is gone.
  std::optional<Order> await_order() {
    do {
      if (const auto notices = orders_.news(); !notices.empty()) return notices.back().content.get<Order>();
    } while (await_doorbells(std::array{STDIN_FILENO}, Seconds(1)));
    return std::nullopt;
  }

  void carry_out(int64_t order, const Task& task, const std::vector<Stretch>& upcoming,
                 const RunTask& run_task) {
    Report report{.job = report_.job, .host = report_.host, .order = order, .task_id = task.id()};
    {
      const std::scoped_lock lock(mutex_);
      report_ = report;
      samples_done_ = 0;
    }
    const std::string attempt = std::format("{}-{}", name_, order);
    try {
      const Result result = run_task(task, upcoming, WorkDir::attempt_weights(task, attempt),
                                     [this](int64_t done) { samples_done_ = done; });
      write_json(work_ / WorkDir::attempt_result(task, attempt), result, Durability::cached);
      report.result = result;
      log(std::format("{}: {}, loss {:#.4g}, {:.3f} s", task.describe(),
                      counted(result.tally.samples, "sample"), result.tally.mean_loss(),
                      result.tally.seconds));
    } catch (const InputError& error) {
      report.failure = {FailureKind::input, error.what()};
    } catch (const DivergenceError& error) {
      report.failure = {FailureKind::divergence, error.what()};
    } catch (const std::exception& error) {
      report.failure = {FailureKind::other, error.what()};
    }
    if (report.failure) log(std::format("{} failed: {}", task.describe(), report.failure->message));
    post(report);
  }

 private:
  void post(const Report& report) {
    const std::scoped_lock lock(mutex_);
    report_ = report;
    reports_.post(name_, ++serial_, report_);
    ring_doorbell(STDIN_FILENO);
  }

  void beat() noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      report_.samples_done = samples_done_;
      reports_.post(name_, ++serial_, report_);
    } catch (const std::exception& error) {
      log(error.what());
    }
  }

  WorkDir work_;
  std::string name_;
  Noticeboard orders_;
  std::mutex mutex_;  ///< For the next three.
  Noticeboard reports_;
  Report report_;
  int64_t serial_ = 0;
  std::atomic<int64_t> samples_done_ = 0;
  std::optional<Ticker> heart_;
};

}  // namespace

void serve(const WorkDir& work, const Membership& membership, const RunTask& run_task) {
  PoolMember member(work, membership);
  while (const std::optional<Order> order = member.await_order()) {
    if (!order->task) return log("leaving, as ordered");
    member.carry_out(order->number, *order->task, order->upcoming, run_task);
  }
  log("leaving: the orchestrator is gone");
}

}  // namespace shardtrain
