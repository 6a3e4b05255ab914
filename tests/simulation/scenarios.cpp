#include "tests/simulation/scenarios.hpp"

#include <source_location>

#include "lib/base/error.hpp"
#include "lib/protocol/work_dir.hpp"

namespace shardtrain::simulation {
namespace {

void expect(bool holds, std::source_location place = std::source_location::current()) {
  if (!holds) fail(std::format("the expectation in line {} of scenarios.cpp does not hold", place.line()));
}

int times_said(std::string_view text) {
  int times = 0;
  for (std::size_t at = 0; (at = transcript.find(text, at)) != std::string::npos; ++at) ++times;
  return times;
}

void await_saying(std::string_view text, int times = 1) {
  while (times_said(text) < times) sleep(0.05);
}

/// Starts the run, and returns its three workers once all have joined.
std::vector<Process*> start_pool(History& history) {
  history.start_orchestrator();
  await_saying("has joined", 3);
  return running("shardtrain-worker");
}

Process& the_orchestrator() { return *running("orchestrate").at(0); }

/// Has the next weights of a task of round 2 reach other hosts `seconds` late.
void delay_a_result(double seconds) {
  file_server.observers.emplace_back([seconds](const FileOperation& operation) {
    const std::string& name = operation.name;
    const bool is_result = name.starts_with("rounds/00000002/train-") && name.ends_with(".safetensors") &&
                           name.find("partial") == std::string::npos;
    if (operation.publishes() && is_result && file_server.late_files.empty())
      file_server.late_files[name] = {current_process()->host, now() + seconds};
  });
}

void a_stall_of_all_is_no_dead_worker(History& history) {
  for (Process* process : start_pool(history)) process->frozen_until = now() + 100;
  the_orchestrator().frozen_until = now() + 100;
  history.run_to_end();
  expect(times_said("warning") == 0);
  expect(history.cluster.submitted() == 3);
}

void a_new_run_removes_no_output(History& history) {
  file_server.faults.emplace_back([](const FileOperation& operation) {
    expect(operation.call != "remove" || operation.name != "metrics.jsonl");
    return 0;
  });
  history.run_to_end();
}

void a_stall_of_the_nodes_ends_no_job(History& history) {
  history.setup.config.launch.retries = 0;
  const std::vector<Process*> workers = start_pool(history);
  history.cluster.queue_wait = 1000;
  for (Process* process : workers) process->frozen_until = now() + 30;
  sleep(29);
  expect(times_said("has shown no progress") == 3);
  expect(history.cluster.jobs("PENDING").size() == 3);
  await_saying("merge 1 ", times_said("merge 1 ") + 1);
  sleep(2);  // The merge need not wait for the last worker's first heartbeat.
  expect(history.cluster.jobs("PENDING").empty());
  history.run_to_end();
  expect(times_said("lost") == 0);
  expect(times_said("leaving: as ordered") == 3);
}

void a_worker_that_alone_is_silent_is_given_up(History& history) {
  history.setup.config.launch.retries = 0;
  history.setup.config.launch.worker_timeout = 2;
  start_pool(history).front()->frozen_until = forever;
  history.run_to_end();
  expect(times_said("has hung or was lost with its node; log: ") == 1);
}

void a_pool_that_freezes_twice_is_replaced(History& history) {
  for (Process* process : start_pool(history)) process->frozen_until = forever;
  history.cluster.worker_hooks.before_start = [&history] {
    if (history.cluster.submitted() > 6) return;
    start_thread([] {
      sleep(0.1);
      current_process()->frozen_until = forever;
    });
  };
  history.run_to_end();
  expect(times_said("has hung") >= 3);
  expect(history.cluster.submitted() > 6);
}

void a_worker_that_hangs_on_its_way_out_is_replaced(History& history) {
  history.setup.config.launch.at_once = 1;
  history.setup.config.launch.worker_lifetime = WorkerLifetime::epoch;
  history.cluster.worker_hooks.before_exit = [] { sleep(forever); };
  history.run_to_end();
  expect(times_said("has not left within launch.worker_timeout") == history.setup.config.train.epochs - 1);
  expect(times_said("warning") == 0);
}

void a_hung_averager_is_replaced(History& history) {
  file_server.observers.emplace_back([is_first = true](const FileOperation&) mutable {
    if (current_process()->program == "shardtrain-averager" && std::exchange(is_first, false)) sleep(forever);
  });
  history.run_to_end();
  expect(times_said("warning: the averager has shown no progress for launch.worker_timeout, 8.0 s") == 1);
}

void a_slow_averager_is_left_to_work(History& history) {
  double longest = 0;
  file_server.observers.emplace_back([&, starts = std::map<int, double>()](const FileOperation&) mutable {
    if (current_process()->program != "shardtrain-averager") return;
    longest = std::max(longest, now() - starts.try_emplace(current_process()->pid, now()).first->second);
    sleep(0.25);
  });
  history.run_to_end();
  expect(longest > history.setup.config.launch.worker_timeout);
  expect(times_said("warning") == 0);
}

void a_stalled_heartbeat_does_not_stop_training(History& history) {
  history.setup.config.launch.at_once = 1;
  int tasks_meanwhile = 0;
  file_server.faults.emplace_back(
      [&, is_first = true, heartbeat = -1](const FileOperation& operation) mutable {
        if (current_process()->program != "shardtrain-worker") return 0;
        if (operation.name == "claims/heartbeat.json") heartbeat = current_thread();
        if (current_thread() != heartbeat || !operation.publishes()) return 0;
        if (!std::exchange(is_first, false)) return 0;
        const int before = times_said("training of shard");
        sleep(6);
        tasks_meanwhile = times_said("training of shard") - before;
        return 0;
      });
  history.run_to_end();
  expect(tasks_meanwhile >= 2);
}

void orphaned_workers_leave(History& history) {
  start_pool(history);
  send_signal(the_orchestrator(), SIGKILL);
  sleep(history.setup.config.launch.orphan_timeout - 5);
  expect(history.cluster.jobs().size() == 3);
  sleep(15);
  expect(history.cluster.jobs().empty());
  expect(times_said("leaving: its orchestrator is gone") == 3);
  history.run_to_end();
}

void one_query_covers_all_jobs_and_backs_off(History& history) {
  history.cluster.queue_wait = 100;
  history.start_orchestrator();
  sleep(90);
  expect(history.cluster.jobs("PENDING").size() == 3);
  const std::vector<double> times = history.cluster.query_times;
  for (std::size_t i = 1; i < times.size(); ++i)
    expect(times[i] - times[i - 1] > history.setup.config.launch.poll_interval);
  expect(times.back() - times[times.size() - 2] > 10);
  history.run_to_end();
}

void an_idle_worker_is_gentle_on_the_file_server(History& history) {
  LaunchConfig& launch = history.setup.config.launch;
  launch = {};  // the default time-outs
  launch.launcher = "slurm";
  launch.at_once = 1;
  history.start_orchestrator();
  await_saying("merge 1 ");
  the_orchestrator().frozen_until = now() + 100;
  sleep(30);
  int look_ups = 0;
  file_server.faults.emplace_back([&](const FileOperation& operation) {
    const bool names_a_file = operation.call != "read" && operation.call != "write";
    if (current_process()->program == "shardtrain-worker" && names_a_file) ++look_ups;
    return 0;
  });
  sleep(60);
  expect(look_ups >= 12 && look_ups <= 120);
  history.run_to_end();
}

void failed_starts_are_replaced_after_growing_pauses(History& history) {
  LaunchConfig& launch = history.setup.config.launch;
  launch.at_once = 1;
  launch.poll_interval = 5;
  std::vector<double> starts;
  history.cluster.worker_hooks.before_start = [&] {
    starts.push_back(now());
    if (starts.size() < 5) throw Error("no module cuda/99");
  };
  history.run_to_end();
  expect(starts.size() == 5);
  for (int i = 0; i < 4; ++i) expect(starts[i + 1] - starts[i] > launch.poll_interval * (1 << i));
}

void files_may_appear_late_on_either_side(History& history) {
  delay_a_result(6);
  file_server.observers.emplace_back([](const FileOperation& operation) {
    if (operation.publishes() && operation.name.starts_with("rounds/00000002/merged"))
      file_server.late_files[operation.name] = {current_process()->host, now() + 6};
  });
  history.run_to_end();
  expect(file_server.late_files.size() == 2);
  expect(times_said("warning") == 0);
}

void a_result_that_outstays_the_grace_is_redone(History& history) {
  delay_a_result(forever);
  history.run_to_end();
  expect(times_said("has not appeared within launch.file_grace, 8.0 s; retry 1 of 3") == 1);
}

/// A worker that writes in the background stops until the directory of its task's round has been removed.
template <bool HasAnswered>
void a_needless_result_that_cannot_be_written_does_no_harm(History& history) {
  history.setup.config.launch.at_once = 2;
  history.setup.config.launch.worker_timeout = history.setup.config.launch.save_interval = 1000;
  Process* straggler = nullptr;
  bool has_stopped = false;
  file_server.faults.emplace_back([&](const FileOperation& operation) {
    const bool is_of_task = current_process()->program == "shardtrain-worker" &&
                            operation.name.starts_with("rounds/00000003/train-");
    if (straggler == nullptr && is_of_task) straggler = current_process();
    const bool is_due = HasAnswered ? is_of_task && !is_main_thread()
                                    : operation.name.starts_with("pool/") && is_main_thread();
    if (current_process() == straggler && is_due && !std::exchange(has_stopped, true)) {
      straggler->frozen_until = now() + 1;
      sleep(0.01);
    }
    return 0;
  });
  history.start_orchestrator();
  while (straggler == nullptr || straggler->frozen_until == 0) sleep(0.05);
  for (; fs::exists(file_server.root / "rounds/00000003"); sleep(0.05)) straggler->frozen_until = now() + 1;
  history.run_to_end();
  expect(times_said("failed: cannot write") == 1);
  expect(times_said("retry") == 0);
  expect(times_said("has shown no progress") == 0);
  expect(history.cluster.submitted() == 2);
}

void a_worker_that_hangs_while_its_heartbeat_goes_on_is_replaced(History& history) {
  LaunchConfig& launch = history.setup.config.launch;
  launch.at_once = launch.max_jobs = 1;
  launch.retries = 0;
  file_server.faults.emplace_back([is_first = true](const FileOperation& operation) mutable {
    const bool saves_result = current_process()->program == "shardtrain-worker" && operation.publishes() &&
                              operation.name.starts_with("rounds/00000002/");
    if (saves_result && std::exchange(is_first, false)) sleep(forever);
    return 0;
  });
  history.run_to_end();
  expect(times_said("has shown no progress for") == 1);
  expect(times_said("has hung") == 1);
}

void a_worker_that_hangs_between_tasks_is_replaced(History& history) {
  history.setup.config.launch.at_once = history.setup.config.launch.max_jobs = 1;
  file_server.faults.emplace_back([is_first = true](const FileOperation& operation) mutable {
    const bool reads_order = current_process()->program == "shardtrain-worker" && is_main_thread() &&
                             operation.name.find("/order.") != std::string::npos;
    if (reads_order && times_said("merge 1 ") > 0 && std::exchange(is_first, false)) sleep(forever);
    return 0;
  });
  history.run_to_end();
  expect(times_said("has hung") == 1);
}

void a_job_that_cannot_be_cancelled_is_replaced(History& history) {
  history.setup.config.launch.at_once = history.setup.config.launch.max_jobs = 1;
  history.start_orchestrator();
  await_saying("merge 1 ");
  Cluster::Job& job = *history.cluster.jobs("RUNNING").at(0);
  job.ignores_cancel = true;
  job.worker->frozen_until = forever;
  await_saying("epoch 3/4  train loss");
  job.ignores_cancel = false;
  history.run_to_end();
  expect(times_said("has not ended although it was cancelled") == 1);
}

void workers_that_never_start_end_the_run(History& history) {
  history.setup.config.launch.at_once = 1;
  history.allow_failure("5 jobs in a row ended before their first task");
  history.cluster.worker_hooks.before_start = [&history] {
    if (history.cluster.submitted() <= 5) sleep(forever);
  };
  history.run_to_end();
  expect(history.failures == 1);
  expect(times_said("ran out of launch.startup_timeout") == 6);
}

void a_hanging_query_is_no_empty_queue_and_does_not_hold_up_training(History& history) {
  start_pool(history);
  int hung_commands = 0;
  history.cluster.outage = [&] {
    ++hung_commands;
    sleep(forever);
  };
  await_saying("epoch 4/4  merge");
  history.cluster.outage = [] {};
  history.run_to_end();
  expect(hung_commands >= 2);
  expect(times_said("squeue failed") == 1);
  expect(history.cluster.submitted() == 3);
}

/// The cluster calls `outage` twice for each command: first for squeue, and then for sbatch.
template <bool WasAccepted>
void a_submission_that_timed_out_is_made_once(History& history) {
  history.cluster.outage = [calls = 0]() mutable {
    if (++calls == 3) current_process()->print = [](int, std::string_view) {};  // The reply is lost.
    if (calls == (WasAccepted ? 4 : 3)) sleep(forever);
  };
  history.run_to_end();
  expect(times_said("may or may not have worked") == 1);
  expect(history.cluster.submitted() == 3);
}

/// Returns the round of each task that a worker has been seen to begin before the round before was committed.
std::shared_ptr<std::set<int>> watch_for_early_tasks() {
  const auto rounds = std::make_shared<std::set<int>>();
  file_server.faults.emplace_back([rounds](const FileOperation& operation) {
    if (current_process()->program == "shardtrain-worker" &&
        operation.name.ends_with(".partial.safetensors")) {
      const int round = std::stoi(operation.name.substr(operation.name.find('/') + 1));
      if (!fs::exists(file_server.root / std::format("commits/{:08}.json", round - 1))) rounds->insert(round);
    }
    return 0;
  });
  return rounds;
}

template <WorkerLifetime Lifetime>
void training_goes_on_beside_validation(History& history) {
  history.setup.config.launch.worker_lifetime = Lifetime;
  const auto early_rounds = watch_for_early_tasks();
  // One validation task of each epoch is slow, so the other workers would idle.
  file_server.faults.emplace_back([](const FileOperation& operation) {
    if (operation.publishes() && operation.name.find("/validate-0.") != std::string::npos &&
        current_process()->program == "shardtrain-worker")
      sleep(Lifetime == WorkerLifetime::run ? 2 : 7);  // A new job needs time to start.
    return 0;
  });
  history.run_to_end();
  expect(std::ssize(*early_rounds) == history.setup.config.train.epochs - 1);
  expect(times_said("dropped") == 0);
}

void results_are_summed_while_others_train(History& history) {
  history.setup.config.launch.at_once = 1;
  std::map<std::string, int> written_at_first_read;
  std::map<std::string, int> written;
  file_server.observers.emplace_back([&](const FileOperation& operation) {
    const fs::path name = operation.name;
    if (!name.filename().string().starts_with("train-") || name.stem().extension() == ".partial" ||
        name.extension() != ".safetensors")
      return;
    if (operation.publishes()) ++written[name.parent_path()];
    if (operation.call == "read")
      written_at_first_read.emplace(name.parent_path(), written[name.parent_path()]);
  });
  history.run_to_end();
  expect(!written.empty());
  for (const auto& [round, results] : written) expect(written_at_first_read.at(round) < results);
}

void parts_are_summed_while_the_last_shard_trains(History& history) {
  history.setup.config.launch.at_once = 2;
  history.setup.config.merge.split_above = 0;
  file_server.faults.emplace_back([](const FileOperation& operation) {
    if (operation.publishes() && operation.name.find("/train-2.") != std::string::npos &&
        operation.name.ends_with(".result.json"))
      sleep(2.5);
    return 0;
  });
  history.run_to_end();
  // The first merge is not known to be large until it is due, and may come before both workers have joined.
  const auto rounds = static_cast<int>(WorkDir::open(file_server.root).last_commit().value());
  expect(times_said("2 of 3 results have been summed early") >= rounds - 2);
}

}  // namespace

const std::map<std::string, void (*)(History&)>& scenarios() {
  static const std::map<std::string, void (*)(History&)> all{
      {"a_stall_of_all_is_no_dead_worker", a_stall_of_all_is_no_dead_worker},
      {"a_new_run_removes_no_output", a_new_run_removes_no_output},
      {"a_stall_of_the_nodes_ends_no_job", a_stall_of_the_nodes_ends_no_job},
      {"a_worker_that_alone_is_silent_is_given_up", a_worker_that_alone_is_silent_is_given_up},
      {"a_pool_that_freezes_twice_is_replaced", a_pool_that_freezes_twice_is_replaced},
      {"a_worker_that_hangs_on_its_way_out_is_replaced", a_worker_that_hangs_on_its_way_out_is_replaced},
      {"a_hung_averager_is_replaced", a_hung_averager_is_replaced},
      {"a_slow_averager_is_left_to_work", a_slow_averager_is_left_to_work},
      {"a_stalled_heartbeat_does_not_stop_training", a_stalled_heartbeat_does_not_stop_training},
      {"a_worker_that_hangs_while_its_heartbeat_goes_on_is_replaced",
       a_worker_that_hangs_while_its_heartbeat_goes_on_is_replaced},
      {"a_worker_that_hangs_between_tasks_is_replaced", a_worker_that_hangs_between_tasks_is_replaced},
      {"workers_that_never_start_end_the_run", workers_that_never_start_end_the_run},
      {"a_hanging_query_is_no_empty_queue_and_does_not_hold_up_training",
       a_hanging_query_is_no_empty_queue_and_does_not_hold_up_training},
      {"a_timed_out_submission_that_was_accepted", a_submission_that_timed_out_is_made_once<true>},
      {"a_timed_out_submission_that_was_lost", a_submission_that_timed_out_is_made_once<false>},
      {"a_job_that_cannot_be_cancelled_is_replaced", a_job_that_cannot_be_cancelled_is_replaced},
      {"training_goes_on_beside_validation", training_goes_on_beside_validation<WorkerLifetime::run>},
      {"jobs_of_one_task_start_beside_validation", training_goes_on_beside_validation<WorkerLifetime::task>},
      {"jobs_of_one_epoch_start_beside_validation",
       training_goes_on_beside_validation<WorkerLifetime::epoch>},
      {"parts_are_summed_while_the_last_shard_trains", parts_are_summed_while_the_last_shard_trains},
      {"results_are_summed_while_others_train", results_are_summed_while_others_train},
      {"a_needless_result_fails_after_the_answer",
       a_needless_result_that_cannot_be_written_does_no_harm<true>},
      {"a_needless_result_fails_after_the_recall",
       a_needless_result_that_cannot_be_written_does_no_harm<false>},
      {"orphaned_workers_leave", orphaned_workers_leave},
      {"one_query_covers_all_jobs_and_backs_off", one_query_covers_all_jobs_and_backs_off},
      {"an_idle_worker_is_gentle_on_the_file_server", an_idle_worker_is_gentle_on_the_file_server},
      {"failed_starts_are_replaced_after_growing_pauses", failed_starts_are_replaced_after_growing_pauses},
      {"files_may_appear_late_on_either_side", files_may_appear_late_on_either_side},
      {"a_result_that_outstays_the_grace_is_redone", a_result_that_outstays_the_grace_is_redone},
  };
  return all;
}

}  // namespace shardtrain::simulation
