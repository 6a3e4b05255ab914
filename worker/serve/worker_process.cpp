#include "worker/serve/worker_process.hpp"

#include <boost/asio/connect_pipe.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/readable_pipe.hpp>
#include <boost/asio/writable_pipe.hpp>
#include <boost/asio/write.hpp>
#include <iostream>

#include "lib/base/activity.hpp"
#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view mark = "@shardtrain ";
constexpr std::size_t longest_line = 1 << 20;

}  // namespace

struct WorkerProcess::Pipes {
  boost::asio::io_context context;
  boost::asio::writable_pipe input{context};
  boost::asio::readable_pipe output{context};
  std::array<char, 1 << 16> piece{};
  std::string unread;

  /// Reads until the output ends. An unfinished line counts as activity too, as a progress bar ends no line.
  void keep_reading() {
    output.async_read_some(boost::asio::buffer(piece),
                           [this](boost::system::error_code end, std::size_t size) {
                             unread.append(piece.data(), size);
                             note_activity();
                             if (!end) keep_reading();
                           });
  }

  /// Ignores write errors, because a program that has closed its input will end without an answer.
  void send(const std::string& line) {
    const auto kept = std::make_shared<std::string>(line);
    context.restart();
    boost::asio::async_write(input, boost::asio::buffer(*kept),
                             [kept](boost::system::error_code, std::size_t) {});
  }

  /// Waits a moment for the next transfer, and returns false once there can be none.
  bool wait() {
    context.run_one_for(std::chrono::milliseconds(200));
    return !context.stopped();
  }
};

WorkerProcess::WorkerProcess(const WorkerConfig& config) : pipes_(std::make_unique<Pipes>()) {
  boost::asio::readable_pipe their_input(pipes_->context);
  boost::asio::writable_pipe their_output(pipes_->context);
  boost::asio::connect_pipe(their_input, pipes_->input);
  boost::asio::connect_pipe(pipes_->output, their_output);
  // Some schedulers send their warning of the time limit to every process of a job.
  const Command command{.words = {"/bin/bash", "-c", "trap '' USR1 USR2 URG XCPU\n" + config.command},
                        .directory = config.directory,
                        .stop_signal = SIGTERM};
  child_.emplace(command, their_input.native_handle(), their_output.native_handle(),
                 their_output.native_handle());
  pipes_->keep_reading();
}

WorkerProcess::~WorkerProcess() {
  try {
    pipes_->input.close();
    for (const Stopwatch waited; !is_busy_ && waited.seconds() < 3 && pipes_->wait();)
      std::cerr << std::exchange(pipes_->unread, {});
  } catch (...) {  // NOLINT(bugprone-empty-catch): the child is killed next
  }
}

std::optional<Json> WorkerProcess::take_message() {
  constexpr std::size_t lines_kept = 12;
  std::string& unread = pipes_->unread;
  for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos || unread.size() > longest_line;) {
    const std::string line = unread.substr(0, end);
    unread.erase(0, line.size() + 1);
    // The mark may follow a progress bar's unfinished line.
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
  pipes_->send(request.dump() + "\n");
  int64_t done = 0;
  is_busy_ = true;
  last_lines_.clear();
  std::optional<ExitStatus> status;
  // The loop runs once more after the program has ended, to read its last lines.
  for (bool has_ended = false; !has_ended; on_progress(done)) {
    status = child_.value().poll();
    has_ended = status.has_value();
    if (has_ended) {
      pipes_->context.poll();
      if (!pipes_->unread.empty()) pipes_->unread += '\n';
    } else if (!pipes_->wait()) {
      sleep_interruptibly(Seconds(0.005));
    }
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
  sleep_interruptibly(Seconds(0.1));  // A preemption may have reached the program before this process.
  throw Error("worker.command {} without an answer{}{}", status.value().describe(),
              last_lines_.empty() ? "" : ", after:\n", join({last_lines_.begin(), last_lines_.end()}, "\n"));
}

}  // namespace shardtrain
