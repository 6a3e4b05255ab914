#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace shardtrain {

/// Returns an empty string if the variable is not set.
std::string environment_variable(const char* name);

/// Returns whether the file descriptor leads to a terminal that understands escape codes.
bool is_capable_terminal(int descriptor);
std::string host_name();
/// Returns the scheduler's name for this host.
std::string node_name();
/// Returns the host's physical memory in bytes.
double host_memory();
/// Returns the version, with a hash of the sources and the LibTorch that the programs were built from.
std::string build_name();
/// Returns the build's name and the libraries' versions, except LibTorch's, which only a worker knows.
std::string describe_versions();
/// Returns the CPUs that this process may run on.
std::vector<int> allowed_cpu_list();
int allowed_cpus();
/// Returns the path of a program that is installed beside this one.
std::filesystem::path sibling_program(std::string_view name);

/// Returns the current time, as in "2025-03-01 14:02:11 UTC".
std::string date_and_time();
/// Returns a log's first lines, which give this process's command, host, time and build.
std::string log_heading();

/// Identifies this boot and process-id namespace. Process ids are comparable only within one such space.
std::string process_space();
/// Returns a process's start time, which exposes a reused id, or an empty string if the process has ended.
std::string process_start_time(int pid);

}  // namespace shardtrain
