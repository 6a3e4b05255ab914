#include "worker/serve/worker_process.hpp"

#include <unistd.h>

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
constexpr const char* socket_variable = "SHARDTRAIN_SCRIPT_SOCKET";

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

bool WorkerProcess::is_attached() { return std::getenv(socket_variable) != nullptr; }

WorkerProcess::WorkerProcess(const WorkerConfig& config) : pipes_(std::make_unique<Pipes>()) {
  if (const char* socket = std::getenv(socket_variable)) {
    static bool was_attached = false;
    if (std::exchange(was_attached, true)) throw Error("the script has been interrupted; {}", how_to_resume);
    pipes_->input.assign(std::stoi(socket));
    pipes_->output.assign(::dup(pipes_->input.native_handle()));
    pipes_->keep_reading();
    return;
  }
  boost::asio::readable_pipe their_input(pipes_->context);
  boost::asio::writable_pipe their_output(pipes_->context);
  boost::asio::connect_pipe(their_input, pipes_->input);
  boost::asio::connect_pipe(pipes_->output, their_output);
  // Some schedulers send their warning of the time limit to every process of a job.
  const Command command{
      .words = {"/bin/bash", "-c",
                "trap '' USR1 USR2 URG XCPU; export SHARDTRAIN_WORKER=1\n" + config.command},
      .directory = config.directory,
      .stop_signal = SIGTERM};
  child_.emplace(command, their_input.native_handle(), their_output.native_handle(),
                 their_output.native_handle());
  pipes_->keep_reading();
}

WorkerProcess::~WorkerProcess() {
  try {
    pipes_->input.close();
    for (const Stopwatch waited; child_ && !is_busy_ && waited.seconds() < 3 && pipes_->wait();)
      std::cerr << std::exchange(pipes_->unread, {});
  } catch (...) {  // NOLINT(bugprone-empty-catch): the child is killed next
  }
}

std::optional<Json> WorkerProcess::take_message() {
  constexpr std::size_t lines_kept = 1000;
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
    last_lines_.push_back(line.substr(0, 2000));
    if (last_lines_.size() > lines_kept) last_lines_.pop_front();
  }
  return std::nullopt;
}

void WorkerProcess::send(const Json& message) {
  is_busy_ = true;
  pipes_->send(message.dump() + "\n");
}

std::optional<Json> WorkerProcess::receive(const std::function<void()>& while_waiting) {
  for (;; while_waiting()) {
    if (std::optional<Json> message = take_message()) return message;
    if (status_) return std::nullopt;
    if (child_) status_ = child_->poll();
    if (status_) {
      pipes_->context.poll();
      if (!pipes_->unread.empty()) pipes_->unread += '\n';
    } else if (!pipes_->wait()) {
      if (!child_) status_.emplace();
      sleep_interruptibly(Seconds(0.005));
    }
  }
}

std::vector<std::string> WorkerProcess::take_lines(std::size_t most) {
  const std::deque<std::string> lines = std::exchange(last_lines_, {});
  return {lines.end() - static_cast<std::ptrdiff_t>(std::min(most, lines.size())), lines.end()};
}

}  // namespace shardtrain
