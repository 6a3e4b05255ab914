#include "tests/simulation/faults.hpp"

#include <ranges>

namespace shardtrain::simulation {
namespace {

const std::string orchestrator = "orchestrate";
const std::string worker = "shardtrain-worker";
const std::string averager = "shardtrain-averager";

/// One fault of a history, with the means to aim it.
class Fault {
 public:
  using Hook = std::function<int(const FileOperation&)>;
  using Filter = std::function<bool(const FileOperation&)>;

  Fault(History& target, std::string kind) : history(target), kind_(std::move(kind)) {}

  void fired() const {
    record("FAULT " + kind_);
    history.fired_faults.insert(kind_);
  }

  /// Passes the file operations of the next `seconds` to `hook`.
  void during(double seconds, const Hook& hook) const {
    file_server.faults.emplace_back([this, hook, end = now() + seconds](const FileOperation& operation) {
      return now() < end && history.is_disturbed ? hook(operation) : 0;
    });
  }

  /// Strikes once, within one of the next `among` operations that `filter` passes.
  void at_one_of(int among, const Filter& filter, const Hook& hook) const {
    during(forever, [=, this, left = choose(among)](const FileOperation& operation) mutable {
      if (left < 0 || !filter(operation)) return 0;
      if (left-- > 0) return 0;
      fired();
      return hook(operation);
    });
  }

  /// Strikes a process of `program` at a file operation. Half of the time it passes over the polling, to
  /// land within the work of a task or a commit.
  void strike(const std::string& program, const std::function<int(Process&)>& action) const {
    const auto filter = [program, skips_polling = chance(0.5)](const FileOperation& operation) {
      const bool polls = operation.name.starts_with("pool") || operation.name.starts_with("claims");
      return current_process()->program == program && !(skips_polling && polls);
    };
    at_one_of(60, filter, [action](const FileOperation&) { return action(*current_process()); });
  }

  /// Waits until a job runs, and returns it.
  [[nodiscard]] Cluster::Job& running_job() const {
    while (history.cluster.jobs("RUNNING").empty() || !history.is_disturbed) sleep(1);
    fired();
    const std::vector<Cluster::Job*> jobs = history.cluster.jobs("RUNNING");
    return *jobs[choose(static_cast<int>(jobs.size()))];
  }

  /// Kills the orchestrator, for a fault that matters most to a run that resumes.
  static void perhaps_force_resume() {
    for (Process* process : running(orchestrator)) {
      if (chance(0.7)) send_signal(*process, SIGKILL);
    }
  }

  /// Waits for a commit that has an earlier one to fall back on, and returns one of its files.
  [[nodiscard]] std::string committed_file() const {
    const auto is_first = [](const std::string& name) { return name.find("/00000000") != std::string::npos; };
    while (true) {
      std::vector<std::string> files = history.checks.committed_files();
      std::erase_if(files, is_first);
      if (!files.empty() && history.is_disturbed) return files[choose(static_cast<int>(files.size()))];
      sleep(uniform(0.5, 3));
    }
  }

  void allow_rivalry() const {
    for (const char* cause : {"is in use by process", "has just been claimed", "has taken over"})
      history.allow_failure(cause);
  }

  History& history;

 private:
  std::string kind_;
};

int freeze(Process& process, double seconds) {
  process.frozen_until = std::max(process.frozen_until, now() + seconds);
  return 0;
}

int kill_at_once(Process& process) {
  send_signal(process, SIGKILL);
  return 0;
}

int transient_error() { return chance(0.5) ? ESTALE : EIO; }

void long_queue(const Fault& fault) {
  Cluster& cluster = fault.history.cluster;
  cluster.queue_wait = uniform(10, 60);
  while (cluster.jobs("PENDING").empty()) sleep(1);
  for (Cluster::Job* job : cluster.jobs("PENDING")) job->starts_at += cluster.queue_wait;
  fault.fired();
  sleep(uniform(5, 30));
  cluster.queue_wait = 0;
}

void preempted_job(const Fault& fault) { Cluster::stop(fault.running_job(), "PREEMPTED"); }

void requeued_job(const Fault& fault) {
  Cluster::Job& job = fault.running_job();
  job.starts_at = now() + uniform(0, 10);
  Cluster::stop(job, "PENDING");
}

void held_job(const Fault& fault) {
  Cluster::Job& job = fault.running_job();
  job.starts_at = now() + uniform(20, 60);
  job.reason = "JobHeldAdmin";
  Cluster::stop(job, "PENDING");
}

void suspended_job(const Fault& fault) {
  Cluster::Job& job = fault.running_job();
  const double seconds = uniform(2, 40);
  job.state = "SUSPENDED";
  freeze(*job.worker, seconds);
  fault.history.allow_failure("at its time limit");
  sleep(seconds);
  if (job.state == "SUSPENDED") job.state = "RUNNING";
}

/// The node fails, and the scheduler says so or simply forgets the job.
void lost_job(const Fault& fault) {
  Cluster::Job& job = fault.running_job();
  Cluster::stop(job, chance(0.5) ? "NODE_FAIL" : "FORGOTTEN");
  kill_at_once(*job.worker);
}

/// Commands hang before they take effect, or after.
void scheduler_outage(const Fault& fault) {
  fault.history.allow_failure("so nothing was submitted");
  fault.history.cluster.outage = [&fault, end = now() + uniform(2, 12)] {
    if (now() > end || chance(0.5)) return;
    fault.fired();
    sleep(forever);
  };
}

void crashed_worker(const Fault& fault) {
  fault.history.allow_failure("its worker was killed by signal 9");
  fault.strike(worker, kill_at_once);
}

void frozen_worker(const Fault& fault) {
  fault.history.allow_failure("at its time limit");
  fault.strike(worker,
               [](Process& process) { return freeze(process, chance(0.5) ? forever : uniform(2, 30)); });
}

/// Every worker that touches a file in this time stops for good, replacements too.
void frozen_pool(const Fault& fault) {
  for (const char* cause : {"at its time limit", "ran out of launch.startup_timeout"})
    fault.history.allow_failure(cause);
  fault.during(uniform(5, 40), [&fault](const FileOperation&) {
    if (current_process()->program != worker || chance(0.9)) return 0;
    fault.fired();
    return freeze(*current_process(), forever);
  });
}

/// A worker stops for good after its last report, or on its way out.
void frozen_exit(const Fault& fault) {
  fault.history.cluster.worker_hooks.before_exit = [&fault, has_fired = false]() mutable {
    if (std::exchange(has_fired, true)) return;
    fault.fired();
    sleep(forever);
  };
}

/// One thread's operation takes long, or never returns.
void stalled_thread(const Fault& fault) {
  fault.history.allow_failure("at its time limit");
  const auto filter = [in_main = chance(0.5)](const FileOperation&) {
    return current_process()->program == worker && is_main_thread() == in_main;
  };
  fault.at_one_of(20, filter, [](const FileOperation&) {
    sleep(chance(0.3) ? forever : uniform(2, 20));
    return 0;
  });
}

void hung_averager(const Fault& fault) {
  fault.strike(averager, [](Process& process) { return freeze(process, forever); });
}

void killed_averager(const Fault& fault) { fault.strike(averager, kill_at_once); }

/// Other hosts see new files late, though within launch.file_grace.
void late_files(const Fault& fault) {
  fault.during(uniform(2, 20), [&fault](const FileOperation& operation) {
    const std::string& name = operation.name;
    const bool is_shared =
        name.starts_with("rounds/") || name.starts_with("setups/") || name.starts_with("pool/");
    if (operation.call != "rename" || !is_shared || fs::exists(file_server.root / name) || chance(0.5))
      return 0;
    fault.fired();
    file_server.late_files[name] = {current_process()->host, now() + uniform(0.1, 5)};
    return 0;
  });
}

void one_transient_error(const Fault& fault) {
  if (chance(0.3)) Fault::perhaps_force_resume();
  fault.strike(std::array{orchestrator, worker, averager}[choose(3)],
               [](Process&) { return transient_error(); });
}

void transient_errors(const Fault& fault) {
  fault.during(uniform(0.5, 4), [&fault, share = uniform(0.02, 1)](const FileOperation&) {
    if (!chance(share)) return 0;
    fault.fired();
    return transient_error();
  });
}

void file_server_stall(const Fault& fault) {
  fault.allow_rivalry();
  fault.history.allow_failure("at its time limit");
  const double seconds = uniform(2, 30);
  fault.during(seconds, [&fault, end = now() + seconds](const FileOperation&) {
    fault.fired();
    sleep(end - now());
    return 0;
  });
}

void full_disk(const Fault& fault) {
  fault.history.allow_failure("No space left on device");
  fault.history.allow_failure("before their first task");
  fault.during(uniform(1, 10), [&fault](const FileOperation& operation) {
    if (operation.call != "write") return 0;
    fault.fired();
    return ENOSPC;
  });
}

void unreadable_file(const Fault& fault) {
  fault.history.allow_failure("Permission denied");
  fault.during(uniform(5, 40), [&fault, name = fault.committed_file()](const FileOperation& operation) {
    if (operation.call != "open" || operation.name != name) return 0;
    fault.fired();
    return EACCES;
  });
  Fault::perhaps_force_resume();
}

void file_missing_once(const Fault& fault) {
  const std::string file = fault.committed_file();
  const auto filter = [name = chance(0.2) ? "commits" : file](const FileOperation& operation) {
    return operation.call == "open" && operation.name == name;
  };
  fault.history.allow_failure("No such file or directory");
  fault.history.allow_failure("could not be seen");
  fault.at_one_of(2, filter, [](const FileOperation&) { return ENOENT; });
  Fault::perhaps_force_resume();
}

/// Two of these could leave no commit intact, so a history has at most one.
void damaged_file(const Fault& fault) {
  const std::string name = fault.committed_file();
  if (fault.history.fired_faults.contains("damaged_file")) return;
  fault.fired();
  fault.history.checks.note_damage(name);
  const fs::path path = file_server.root / name;
  if (chance(0.3) && !name.starts_with("commits/")) {
    fs::remove(path);
  } else {
    fs::resize_file(path, fs::file_size(path) - 9);
  }
  fault.history.allow_failure(name);
  fault.history.needs_rerun = true;
  Fault::perhaps_force_resume();
}

void killed_orchestrator(const Fault& fault) { fault.strike(orchestrator, kill_at_once); }

void interrupted_orchestrator(const Fault& fault) {
  fault.strike(orchestrator, [](Process& process) {
    send_signal(process, SIGINT);
    return 0;
  });
}

/// Meanwhile the user may start another, which takes over if it is on another host.
void frozen_orchestrator(const Fault& fault) {
  fault.allow_rivalry();
  fault.strike(orchestrator, [&fault](Process& process) {
    if (chance(0.7)) fault.history.start_orchestrator(process.host == "login1" ? "login2" : "login1");
    return freeze(process, uniform(5, 50));
  });
}

void second_orchestrator(const Fault& fault) {
  fault.allow_rivalry();
  fault.fired();
  fault.history.start_orchestrator();
}

/// The user suspends the orchestrator, removes the directory, starts another run there, and later resumes the
/// first.
void directory_made_anew(const Fault& fault) {
  fault.allow_rivalry();
  for (const char* cause : {"No such file or directory", "has been removed", "it has no shardtrain.json",
                            "before their first task"})
    fault.history.allow_failure(cause);
  fault.strike(orchestrator, [&fault](Process& process) {
    fs::remove_all(file_server.root);
    fault.history.checks.note_removal();
    fault.history.start_orchestrator();
    return freeze(process, uniform(2, 30));
  });
}

const std::map<std::string, void (*)(const Fault&)> all_faults{
    {"long_queue", long_queue},
    {"preempted_job", preempted_job},
    {"requeued_job", requeued_job},
    {"held_job", held_job},
    {"suspended_job", suspended_job},
    {"lost_job", lost_job},
    {"scheduler_outage", scheduler_outage},
    {"crashed_worker", crashed_worker},
    {"frozen_worker", frozen_worker},
    {"frozen_pool", frozen_pool},
    {"frozen_exit", frozen_exit},
    {"stalled_thread", stalled_thread},
    {"hung_averager", hung_averager},
    {"killed_averager", killed_averager},
    {"late_files", late_files},
    {"one_transient_error", one_transient_error},
    {"transient_errors", transient_errors},
    {"file_server_stall", file_server_stall},
    {"full_disk", full_disk},
    {"unreadable_file", unreadable_file},
    {"file_missing_once", file_missing_once},
    {"damaged_file", damaged_file},
    {"killed_orchestrator", killed_orchestrator},
    {"interrupted_orchestrator", interrupted_orchestrator},
    {"frozen_orchestrator", frozen_orchestrator},
    {"second_orchestrator", second_orchestrator},
    {"directory_made_anew", directory_made_anew},
};

}  // namespace

std::vector<std::string> fault_kinds() {
  const auto kinds = std::views::keys(all_faults);
  return {kinds.begin(), kinds.end()};
}

void schedule_fault(History& history, const std::string& kind) {
  start_thread([fault = Fault(history, kind), inject = all_faults.at(kind)] {
    if (chance(0.85)) sleep(uniform(0, 12));
    if (fault.history.is_disturbed) inject(fault);
  });
}

}  // namespace shardtrain::simulation
