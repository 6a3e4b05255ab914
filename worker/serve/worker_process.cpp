#include "worker/serve/worker_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <thread>

#include "lib/base/activity.hpp"
#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view mark = "@shardtrain ";
constexpr std::size_t longest_line = 1 << 20;

/// The end to read, and the end to write.
std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_file_error("make a pipe for", "worker.command");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace

WorkerProcess::WorkerProcess(const WorkerConfig& config) {
  auto [their_input, input] = make_pipe();
  auto [output, their_output] = make_pipe();
  input_ = std::move(input);
  output_ = std::move(output);
  ::fcntl(input_.number(), F_SETFL, O_NONBLOCK);
  // Some schedulers send their warning of the time limit to every process of a job.
  const Command command{.words = {"/bin/bash", "-c", "trap '' USR1 USR2 URG XCPU\n" + config.command},
                        .directory = config.directory,
                        .stop_signal = SIGTERM};
  child_.emplace(command, their_input.number(), their_output.number(), their_output.number());
}

WorkerProcess::~WorkerProcess() {
  input_ = Descriptor();
  std::string_view nothing;
  for (const Stopwatch waited; !is_busy_ && waited.seconds() < 3 && exchange(nothing);)
    std::cerr << std::exchange(unread_, {});
}

bool WorkerProcess::exchange(std::string_view& unsent) {
  std::array<pollfd, 2> ends{pollfd{output_.number(), POLLIN, 0},
                             {unsent.empty() ? -1 : input_.number(), POLLOUT, 0}};
  ::poll(ends.data(), ends.size(), /*timeout=*/200);
  if (ends[1].revents != 0) {
    const ssize_t sent = ::write(input_.number(), unsent.data(), unsent.size());
    if (sent >= 0 || errno == EPIPE) unsent.remove_prefix(sent >= 0 ? sent : unsent.size());
  }
  if (ends[0].revents == 0) return true;
  std::array<char, 1 << 16> text{};
  const ssize_t count = ::read(output_.number(), text.data(), text.size());
  if (count > 0) unread_.append(text.data(), count);
  note_activity();
  return count != 0;
}

std::optional<Json> WorkerProcess::take_message() {
  constexpr std::size_t lines_kept = 12;
  for (std::size_t end = 0;
       (end = unread_.find('\n')) != std::string::npos || unread_.size() > longest_line;) {
    const std::string line = unread_.substr(0, end);
    unread_.erase(0, line.size() + 1);
    // A progress bar may have left its line open.
    if (const std::size_t start = line.find(mark); start != std::string::npos) {
      const std::string text = line.substr(start + mark.size());
      Json message = Json::parse(text, nullptr, /*allow_exceptions=*/false);
      if (message.is_object()) return message;
      throw Error(
          "worker.command answered {}; expected a JSON object, with null for a number that is not finite",
          quote(text));
    }
    std::cerr << line + "\n";
    last_lines_.push_back("    " + line.substr(0, 300));
    if (last_lines_.size() > lines_kept) last_lines_.pop_front();
  }
  return std::nullopt;
}

std::optional<Json> WorkerProcess::ask(const Json& request, const std::function<void(int64_t)>& on_progress) {
  const std::string line = request.dump() + "\n";
  std::string_view unsent = line;
  int64_t done = 0;
  is_busy_ = true;
  last_lines_.clear();
  std::optional<ExitStatus> status;
  // Once more after it has ended, for its last words.
  for (bool has_ended = false; !has_ended; on_progress(done)) {
    status = child_.value().poll();
    has_ended = status.has_value();
    if (!exchange(unsent) && !has_ended) sleep_interruptibly(Seconds(0.005));
    if (has_ended && !unread_.empty()) unread_ += '\n';
    while (std::optional<Json> message = take_message()) {
      if (!message->contains("samples_done")) {
        is_busy_ = false;
        has_answered_ = true;
        return message;
      }
      if ((*message)["samples_done"].is_number()) done = (*message)["samples_done"];
    }
  }
  if (status.value().is_success() && has_answered_ && done == 0) return std::nullopt;
  sleep_interruptibly(Seconds(0.1));  // a preemption may have reached it first
  throw Error("worker.command {} without an answer{}{}", status.value().describe(),
              last_lines_.empty() ? "" : ", after:\n", join({last_lines_.begin(), last_lines_.end()}, "\n"));
}

}  // namespace shardtrain
