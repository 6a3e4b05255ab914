#include "orchestrator/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/process/v2/environment.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/start_dir.hpp>
#include <boost/process/v2/stdio.hpp>
#include <csignal>
#include <cstring>

#include "common/error.hpp"
#include "common/interrupt.hpp"
#include "common/text.hpp"

namespace shardtrain {
namespace {

namespace bp = boost::process::v2;

/// Runs in the child, before its program.
struct TiedToParent {
  pid_t parent = ::getpid();

  boost::system::error_code on_exec_setup(bp::posix::default_launcher& /*launcher*/,
                                          const bp::filesystem::path& /*program*/,
                                          const char* const*& /*arguments*/) const {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(1);  // it died before the line above
    (void)std::signal(SIGPIPE, SIG_DFL);
    return {};
  }
};

bp::process launch(const Command& command, int input, int output, int errors) {
  static boost::asio::io_context context;  // never run: all waiting is synchronous
  const std::string& name = command.words.front();
  const bp::filesystem::path program =
      name.find('/') == std::string::npos ? bp::environment::find_executable(name) : name;
  if (program.empty()) throw InputError("cannot run {}: it is not on PATH", name);
  try {
    return bp::process(context, program, std::vector(command.words.begin() + 1, command.words.end()),
                       bp::process_stdio{.in = input, .out = output, .err = errors},
                       bp::process_start_dir(command.directory.string()), TiedToParent{});
  } catch (const boost::system::system_error& error) {
    throw Error("cannot run {}: {}", name, error.code().message());
  }
}

}  // namespace

std::string ExitStatus::describe() const {
  if (signal == 0) return std::format("exited with status {}", code);
  return std::format("was killed by signal {} ({})", signal, ::strsignal(signal));
}

struct ChildProcess::State {
  bp::process process;
  std::optional<ExitStatus> status;
};

ChildProcess::ChildProcess(const Command& command, int input, int output, int errors)
    : state_(std::make_unique<State>(launch(command, input, output, errors))) {}

ChildProcess::ChildProcess(ChildProcess&&) noexcept = default;

ChildProcess::~ChildProcess() {
  if (!state_ || state_->status) return;
  kill();
  boost::system::error_code ignored;
  state_->process.wait(ignored);
}

int ChildProcess::pid() const { return state_->process.id(); }

std::optional<ExitStatus> ChildProcess::poll() {
  if (state_->status || state_->process.running()) return state_->status;
  return wait();
}

ExitStatus ChildProcess::wait() {
  if (state_->status) return *state_->status;
  state_->process.wait();
  kill();  // whatever it started and left behind
  const int native = state_->process.native_exit_code();
  return state_->status.emplace(WIFEXITED(native) ? WEXITSTATUS(native) : 0,
                                WIFSIGNALED(native) ? WTERMSIG(native) : 0);
}

void ChildProcess::kill() const {
  if (!state_->status) ::kill(-pid(), SIGKILL);
}

CommandOutcome run_command(const Command& command) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_file_error("make a pipe for", command.words.front());
  const Descriptor from_child(ends[0]);
  ChildProcess child(command, open_file("/dev/null", O_RDONLY).number(), Descriptor(ends[1]).number(),
                     ends[1]);

  std::string output;
  for (pollfd readable{.fd = from_child.number(), .events = POLLIN};;) {
    throw_if_interrupted();
    if (::poll(&readable, 1, /*timeout=*/100) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = ::read(from_child.number(), bytes.data(), bytes.size());
    if (count <= 0) break;
    output.append(bytes.data(), count);
  }
  if (output.ends_with('\n')) output.pop_back();
  return {child.wait(), output};
}

}  // namespace shardtrain
