#include "lib/base/host.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <format>
#include <fstream>
#include <iterator>
#include <sstream>

#include "lib/base/text.hpp"

extern "C" const char* shardtrain_build_name();  // cmake/BuildName.cmake generates this function.

namespace shardtrain {
namespace {

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

}  // namespace

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_capable_terminal(int descriptor) {
  return ::isatty(descriptor) == 1 && environment_variable("TERM") != "dumb";
}

std::string host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

std::string node_name() {
  const char* in_slurm = std::getenv("SLURMD_NODENAME");
  return in_slurm != nullptr ? in_slurm : host_name();
}

double host_memory() {
  return static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
}

std::string build_name() { return shardtrain_build_name(); }

std::string describe_versions() {
  return std::format("shardtrain {}, {}", build_name(), SHARDTRAIN_LIBRARIES);
}

std::vector<int> allowed_cpu_list() {
  cpu_set_t cpus;
  const bool is_known = ::sched_getaffinity(0, sizeof cpus, &cpus) == 0;  // This fails above 1,024 CPUs.
  std::vector<int> list;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!is_known || CPU_ISSET(cpu, &cpus)) list.push_back(cpu);
  }
  return list;
}

int allowed_cpus() { return static_cast<int>(allowed_cpu_list().size()); }

std::filesystem::path sibling_program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

std::string date_and_time() {
  return std::format("{:%F %T} UTC",
                     std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
}

std::string log_heading() {
  std::vector<std::string> command;
  std::ifstream words("/proc/self/cmdline");
  for (std::string word; std::getline(words, word, '\0');) command.push_back(word);
  command.at(0) = std::filesystem::read_symlink("/proc/self/exe");
  return std::format("# {}\n# on {} at {}, shardtrain {}\n", shell_command(command), host_name(),
                     date_and_time(), build_name());
}

std::string process_space() {
  return first_line("/proc/sys/kernel/random/boot_id") + " " +
         std::filesystem::read_symlink("/proc/self/ns/pid").string();
}

std::string process_start_time(int pid) {
  const std::string status = first_line(std::format("/proc/{}/stat", pid));
  // Parsing starts after the command name, which may contain spaces and brackets.
  std::istringstream rest(status.substr(status.rfind(')') + 1));
  const std::vector<std::string> fields{std::istream_iterator<std::string>(rest), {}};
  constexpr std::size_t start_time = 19;
  return fields.size() > start_time && fields.front() != "Z" ? fields[start_time] : "";
}

}  // namespace shardtrain
