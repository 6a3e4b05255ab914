#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace shardtrain {

/// Empty if it is not set.
std::string environment_variable(const char* name);

/// Tells whether the file descriptor leads to a terminal that understands escape codes.
bool is_capable_terminal(int descriptor);
std::string host_name();
/// The host as its scheduler knows it.
std::string node_name();
/// In bytes.
double host_memory();
/// The version, and a hash of the sources and the LibTorch that the programs were built from.
std::string build_name();
/// The build's name, and the versions of the libraries but LibTorch, which only a worker knows.
std::string describe_versions();
/// The CPUs that this process may run on.
std::vector<int> allowed_cpu_list();
int allowed_cpus();
/// Another of shardtrain's programs, which are installed side by side.
std::filesystem::path sibling_program(std::string_view name);

/// "2025-03-01 14:02:11 UTC"
std::string date_and_time();
/// The lines that open a log: this process's command, where and when.
std::string log_heading();

/// Names the kernel and process-id namespace, within which process ids mean the same.
std::string process_space();
/// When a process started, which tells it from a later one with its id. Empty if it has ended.
std::string process_start_time(int pid);

}  // namespace shardtrain
