#include "orchestrator/pool/task_queue.hpp"
#include "orchestrator/pool/host_health.hpp"
#include "orchestrator/pool/split_merge.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

std::vector<Task> tasks_of(int64_t round, int shards) {
  std::vector<Task> tasks(shards);
  for (int shard = 0; shard < shards; ++shard) {
    tasks[shard] = {.round = round, .samples = {{.shards = shards, .shard = shard}, {round, round + 1}}};
  }
  return tasks;
}

/// Assigns tasks and finishes them. Returns, for instance, "a0 b1" if worker a got shard 0 and b shard 1.
std::string step(TaskQueue& queue, const std::vector<TaskQueue::Worker>& idle) {
  std::vector<std::string> pairs;
  for (const auto& [worker, task, upcoming, is_backup, samples_done] : queue.assign(idle)) {
    pairs.push_back(worker + std::to_string(task.shard()));
    queue.complete({.task_id = task.id(), .shard = task.shard()});
  }
  std::ranges::sort(pairs);
  return join(pairs, " ");
}

TEST_CASE("a shard goes to its last worker if that is free, and else to any") {
  TaskQueue queue;
  queue.reset(tasks_of(1, 2), {});
  CHECK(step(queue, {{.name = "a"}, {.name = "b"}}) == "a0 b1");
  queue.reset(tasks_of(2, 2), {});
  CHECK(step(queue, {{.name = "new"}, {.name = "b"}, {.name = "a"}}) == "a0 b1");
  queue.reset(tasks_of(3, 2), {});
  CHECK(step(queue, {{.name = "b"}}) == "b1");
  CHECK(step(queue, {{.name = "b"}}) == "b0");
  CHECK(queue.unfinished() == 0);
}

TEST_CASE("a part goes to the worker that has summed it early, and is free once that worker is gone") {
  TaskQueue queue;
  CHECK(queue.part_of("b", 2) == 0);
  CHECK(queue.part_of("a", 2) == 1);
  CHECK(queue.part_of("c", 2) == std::nullopt);
  queue.reset(merge_tasks({}, 1, 2), {});
  CHECK(step(queue, {{.name = "c"}, {.name = "a"}, {.name = "b"}}) == "a1 b0");
  queue.forget("b");
  CHECK(queue.part_of("a", 2) == 1);
  CHECK(queue.part_of("c", 2) == 0);
}

TEST_CASE("an epoch's end goes to a script that has not gone ahead, if one is idle") {
  const Task end{.kind = TaskKind::epoch_end, .round = 1, .context = TaskContext{}};
  TaskQueue queue;
  queue.reset({}, {});
  queue.add_ahead(tasks_of(2, 1), {});
  CHECK(step(queue, {{.name = "a"}}) == "a0");
  queue.reset({end}, {});
  CHECK(step(queue, {{.name = "a"}, {.name = "b"}}) == "b0");
  queue.reset({end}, {});
  CHECK(step(queue, {{.name = "a"}}) == "a0");
}

TEST_CASE("the parts of a merge take no shard from its worker") {
  TaskQueue queue;
  queue.reset(tasks_of(1, 2), {});
  CHECK(step(queue, {{.name = "a"}, {.name = "b"}}) == "a0 b1");
  queue.reset(merge_tasks({}, 1, 2), {});
  CHECK(step(queue, {{.name = "b"}}) == "b1");
  CHECK(step(queue, {{.name = "b"}}) == "b0");
  queue.reset(tasks_of(2, 2), {});
  CHECK(step(queue, {{.name = "b"}, {.name = "a"}}) == "a0 b1");
}

TEST_CASE("a shard waits for a worker that is late by chance, but not for a slow or overloaded one") {
  TaskQueue queue;
  const TaskQueue::Worker a{.name = "a"};
  const TaskQueue::Worker b{.name = "b"};
  const auto busy = [](const char* name, double seconds) {
    return TaskQueue::Worker{name, "other", 0, seconds};
  };
  queue.reset(tasks_of(0, 4), {});
  CHECK(step(queue, {a, b}) == "a0 b1");
  CHECK(step(queue, {a, b}) == "a2 b3");
  const auto once_a_is_done = [&](const TaskQueue::Worker& other) {
    queue.reset(tasks_of(1, 4), {});
    CHECK(step(queue, {a, b}) == "a0 b1");
    CHECK(step(queue, {a, busy("b", 0)}) == "a2");
    return step(queue, {a, other});
  };

  SUBCASE("slow once") { CHECK(once_a_is_done(busy("b", 2)) == "a3"); }
  SUBCASE("late again and again") {
    for (int round = 0; round < 10; ++round) CHECK(once_a_is_done(busy("b", 0.1)).empty());
    CHECK(once_a_is_done(b) == "b3");
    for (int round = 0; round < 16; ++round) CHECK(once_a_is_done(busy("b", 0.1)).empty());
    CHECK(once_a_is_done(busy("b", 0.1)) == "a3");
  }
  SUBCASE("a newcomer") {
    queue.reset(tasks_of(1, 4), {});
    CHECK(step(queue, {busy("a", 0), busy("b", 0), {.name = "c"}}) == "c3");
    CHECK(step(queue, {busy("a", 0), busy("b", 0), {.name = "c"}}).empty());
  }
}

TEST_CASE("a worker is told of its own next tasks, in this round and the next") {
  TaskQueue queue;
  std::vector<SampleRange> later;
  for (const Task& task : tasks_of(2, 4)) later.push_back(task.samples);
  const std::vector<Task> tasks = tasks_of(1, 4);
  queue.reset(tasks, later);
  CHECK(queue.assign({{.name = "a"}, {.name = "b"}}).at(1).upcoming ==
        std::vector{tasks[3].samples, later[1], later[3]});
}

TEST_CASE("a task whose worker is gone goes to another, and only its first result counts") {
  TaskQueue queue;
  const std::vector<Task> tasks = tasks_of(1, 1);
  queue.reset(tasks, {});
  CHECK(queue.assign({{.name = "a"}, {.name = "b"}}).size() == 1);
  CHECK(queue.assign({{"a", tasks[0].id()}, {.name = "b"}}).empty());
  CHECK(queue.assign({{.name = "b"}}).size() == 1);

  CHECK_FALSE(queue.complete({.task_id = tasks_of(2, 1)[0].id()}));
  CHECK(queue.complete({.task_id = tasks[0].id(), .host = "first"}));
  CHECK_FALSE(queue.complete({.task_id = tasks[0].id(), .host = "second"}));
  CHECK(queue.results().at(0).host == "first");
}

TEST_CASE("a task that has failed waits for another host, unless there is none") {
  TaskQueue queue;
  const std::vector<Task> tasks = tasks_of(1, 1);
  queue.reset(tasks, {});
  SUBCASE("a whole task") {}
  SUBCASE("the rest of a split task") { queue.note_hand_over(tasks[0].id(), 1); }
  queue.count_failure(tasks[0].id(), "bad", /*is_unexplained=*/false);
  CHECK(queue.assign({{.name = "a", .host = "bad"}, {.name = "b", .task_id = "other", .host = "good"}})
            .empty());
  CHECK(queue.assign({{.name = "a", .host = "bad"}, {.name = "b", .host = "good"}}).at(0).worker == "b");
  CHECK(queue.assign({{.name = "a", .host = "bad"}}).size() == 1);
}

TEST_CASE("a straggler is backed up once, and only if the backup would finish first") {
  TaskQueue queue;
  std::vector<Task> tasks = tasks_of(1, 2);
  tasks[1].samples.positions = {0, 100};
  queue.reset(tasks, {});
  queue.complete({.task_id = tasks[0].id(), .tally = {.seconds = 10}});
  const auto backups = [&](int64_t done, double seconds, const std::string& other_task = "") {
    return queue.assign({{"slow", tasks[1].id(), done, seconds}, {"other", other_task}, {.name = "idle"}})
        .size();
  };
  CHECK(backups(10, 15) == 0);
  CHECK(backups(10, 30) == 1);
  CHECK(backups(90, 30) == 0);
  CHECK(backups(10, 30, tasks[1].id()) == 0);
}

TEST_CASE("a host is set aside after three strikes in a row, and only while another works") {
  HostHealth hosts;
  hosts.credit("bad");
  for (int strike = 0; strike < 5; ++strike) CHECK_FALSE(hosts.blame("bad"));
  hosts.credit("bad");
  hosts.credit("good");
  CHECK_FALSE(hosts.blame("bad"));
  CHECK_FALSE(hosts.blame("bad"));
  CHECK(hosts.blame("bad"));
  for (int strike = 0; strike < 5; ++strike) CHECK_FALSE(hosts.blame("good"));
}

}  // namespace
}  // namespace shardtrain
