#include <csignal>
#include <thread>

#include "lib/base/host.hpp"
#include "lib/base/process.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

TEST_CASE("a command's output and its way of ending come back") {
  const CommandOutcome failed = run_command({{"sh", "-c", "echo out; echo err >&2; exit 3"}});
  CHECK(failed.output == "out\n");
  CHECK(failed.words() == "err; out");
  CHECK(failed.status.describe() == "exited with status 3");
  CHECK(run_command({{"sh", "-c", "kill -TERM $$"}}).status.signal == SIGTERM);
#ifndef __SANITIZE_THREAD__  // ThreadSanitizer turns vfork into fork, so the child cannot report a failed
                             // exec.
  CHECK_THROWS_WITH(run_command({{"/no/such/program"}}), doctest::Contains("No such file"));
#endif
}

TEST_CASE("a command that prints progress times out only when it stops") {
  const Command command{
      .words = {"sh", "-c", "for i in 1 2 3 4 5 6 7 8; do echo $i; sleep 0.2; done; sleep 600"},
      .prints_progress = true};
  const CommandOutcome outcome = run_command(command, Seconds(1));
  CHECK(outcome.timed_out);
  CHECK(outcome.output.ends_with("8\n"));
}

TEST_CASE("what a child leaves running ends with it") {
  const int orphan = std::stoi(run_command({{"sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"}}).output);
  for (const Stopwatch waited; !process_start_time(orphan).empty() && waited.seconds() < 60;)
    std::this_thread::yield();
  CHECK(process_start_time(orphan).empty());
}

}  // namespace
}  // namespace shardtrain
