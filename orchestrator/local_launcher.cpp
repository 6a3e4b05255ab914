#include "orchestrator/local_launcher.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <thread>

#include "common/host.hpp"
#include "common/pool/doorbell.hpp"
#include "common/text.hpp"

namespace shardtrain {

std::vector<std::string> LocalLauncher::submit(int count) {
  std::vector<std::string> jobs;
  for (int i = 0; i < count; ++i) {
    const std::string& job = jobs.emplace_back(std::format("{}-{}", claim_, ++jobs_started_));
    children_.emplace(job, start(job));
  }
  return jobs;
}

int LocalLauncher::free_slot() const {
  int slot = 0;
  while (std::ranges::any_of(children_, [&](const auto& entry) { return entry.second.slot == slot; })) ++slot;
  return slot;
}

LocalLauncher::Child LocalLauncher::start(const std::string& job) {
  const int slot = free_slot();
  const Command command{{sibling_program("shardtrain-worker"), "--serve", work_.root(), "--job", job,
                         "--slot", std::to_string(slot)}};
  Descriptor log = open_file(work_.worker_log(job), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  ::dprintf(log.number(), "%s", log_heading(command.words).c_str());

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_file_error("make a socket for job", job);
  Descriptor doorbell(ends[0]);
  ChildProcess process(command, Descriptor(ends[1]).number(), log.number(), log.number());
  return {slot, std::move(doorbell), std::move(log), std::move(process)};
}

std::vector<JobEnd> LocalLauncher::poll() {
  std::vector<JobEnd> ended;
  for (auto& [job, child] : children_) {
    if (const std::optional<ExitStatus> status = child.process.poll()) {
      ended.push_back({job, status->describe()});
      ::dprintf(child.log.number(), "# %s after %s\n", status->describe().c_str(),
                describe_seconds(child.age.seconds()).c_str());
    }
  }
  for (const JobEnd& end : ended) children_.erase(end.job);
  return ended;
}

void LocalLauncher::cancel(const std::vector<std::string>& jobs) {
  for (const std::string& job : jobs) {
    if (const auto child = children_.find(job); child != children_.end()) child->second.process.kill();
  }
}

void LocalLauncher::nudge(const std::string& job) {
  if (const auto child = children_.find(job); child != children_.end())
    ring_doorbell(child->second.doorbell.number());
}

void LocalLauncher::wait(Seconds patience) {
  std::vector<int> doorbells;
  doorbells.reserve(children_.size());
  for (const auto& [job, child] : children_) doorbells.push_back(child.doorbell.number());
  // A dying worker closes its socket a moment before it can be reaped.
  if (!await_doorbells(doorbells, patience)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace shardtrain
