// Starts and ends child processes. The simulator links its own version of this file.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/environment.hpp>
#include <boost/process/v2/posix/vfork_launcher.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/start_dir.hpp>
#include <boost/process/v2/stdio.hpp>
#include <thread>

#include "lib/base/error.hpp"
#include "lib/base/process.hpp"

namespace shardtrain {
namespace {

namespace bp = boost::process::v2;

/// This hook runs in the child between vfork and exec, so it shares the parent's memory.
struct TiedToParent {
  int orphan_signal;
  pid_t parent = ::getpid();

  boost::system::error_code on_exec_setup(bp::posix::default_launcher& /*launcher*/,
                                          const bp::filesystem::path& /*program*/,
                                          const char* const*& /*arguments*/) const {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, orphan_signal);
    if (::getppid() != parent) ::_exit(1);  // The parent died before prctl() took effect.
    (void)std::signal(SIGPIPE, SIG_DFL);
    return {};
  }
};

bp::process launch(const Command& command, int input, int output, int errors) {
  static boost::asio::io_context context;  // The context never runs, as all waiting is synchronous.
  const std::string& name = command.words.front();
  const bp::filesystem::path program =
      name.find('/') == std::string::npos ? bp::environment::find_executable(name) : name;
  if (program.empty()) throw InputError("cannot run {}: it is not on PATH", name);
  std::vector<std::string> variables;
  for (const auto& variable : bp::environment::current()) {
    if (command.hides_variable == nullptr || !command.hides_variable(variable.key().string()))
      variables.push_back(variable.string());
  }
  try {
    // Copying the page tables, as fork does, would add milliseconds to every round.
    return bp::posix::vfork_launcher()(
        context, program, std::vector(command.words.begin() + 1, command.words.end()),
        bp::process_stdio{.in = input, .out = output, .err = errors},
        bp::process_start_dir(command.directory.string()), bp::process_environment(variables),
        TiedToParent{command.orphan_signal});
  } catch (const boost::system::system_error& error) {
    throw Error("cannot run {}: {}", name, error.code().message());
  }
}

/// When a process dies, the kernel signals its children but not their descendants. So a helper shell outlives
/// this process briefly and kills each registered process group, after giving the group's leader time to
/// exit.
class GroupKiller {
 public:
  static GroupKiller& instance() {
    static GroupKiller killer;
    return killer;
  }
  GroupKiller(const GroupKiller&) = delete;
  GroupKiller& operator=(const GroupKiller&) = delete;
  ~GroupKiller() {
    socket_ = Descriptor();
    boost::system::error_code ignored;
    if (shell_) shell_->wait(ignored);
  }

  void add(int group) const { send("add " + std::to_string(group) + "\n"); }
  void forget(int group) const { send("forget " + std::to_string(group) + "\n"); }

 private:
  static constexpr const char* script = R"sh(trap '' HUP INT TERM USR1 USR2 URG XCPU
while read -r verb group; do
  if [[ $verb == add ]]; then groups[group]=$group; else unset "groups[group]"; fi
done
for group in "${groups[@]}"; do
  while ((waits++ < 40)) && kill -0 "$group"; do sleep 0.1; done
  kill -KILL -- "-$group"
done)sh";

  GroupKiller() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw_file_error("make a socket for", "/bin/bash");
    socket_ = Descriptor(ends[0]);
    const Descriptor input(ends[1]);
    const Descriptor nowhere = open_file("/dev/null", O_WRONLY);
    const Command command{.words = {"/bin/bash", "--norc", "-c", script},
                          .directory = "/",
                          .hides_variable = [](std::string_view name) { return name != "PATH"; },
                          .orphan_signal = 0};
    shell_.emplace(launch(command, input.number(), nowhere.number(), nowhere.number()));
  }

  void send(const std::string& line) const {
    (void)::send(socket_.number(), line.data(), line.size(), MSG_NOSIGNAL);
  }

  Descriptor socket_;
  std::optional<bp::process> shell_;
};

}  // namespace

struct ChildProcess::State {
  bp::process process;
  int stop_signal;
  const GroupKiller* killer;
  std::optional<ExitStatus> status;
  std::optional<Stopwatch> since_stop;

  [[nodiscard]] bool is_overdue() const { return since_stop && since_stop->seconds() >= seconds_to_stop; }
};

ChildProcess::ChildProcess(const Command& command, int input, int output, int errors) {
  const GroupKiller& killer = GroupKiller::instance();
  state_ = std::make_unique<State>(launch(command, input, output, errors), command.stop_signal, &killer);
  killer.add(pid());
}

ChildProcess::ChildProcess(ChildProcess&&) noexcept = default;

ChildProcess::~ChildProcess() {
  if (!state_ || state_->status) return;
  boost::system::error_code ignored;
  kill();
  while (state_->process.running(ignored) && !state_->is_overdue()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ::kill(-pid(), SIGKILL);
  state_->killer->forget(pid());
  state_->process.wait(ignored);
}

int ChildProcess::pid() const { return state_->process.id(); }

std::optional<ExitStatus> ChildProcess::poll() {
  if (!state_->status && state_->is_overdue()) ::kill(-pid(), SIGKILL);
  if (state_->status || state_->process.running()) return state_->status;
  return wait();
}

ExitStatus ChildProcess::wait() {
  if (state_->status) return *state_->status;
  state_->process.wait();
  ::kill(-pid(), SIGKILL);  // This kills any processes that the child left behind.
  state_->killer->forget(pid());
  const int native = state_->process.native_exit_code();
  return state_->status.emplace(WIFEXITED(native) ? WEXITSTATUS(native) : 0,
                                WIFSIGNALED(native) ? WTERMSIG(native) : 0);
}

void ChildProcess::kill() {
  if (state_->status || state_->since_stop) return;
  state_->since_stop.emplace();
  ::kill(-pid(), state_->stop_signal);
  ::kill(-pid(), SIGCONT);  // A stopped process handles no signal.
}

}  // namespace shardtrain
