#pragma once

#include "lib/base/program.hpp"
#include "worker/serve/process_group.hpp"

// The command line of asynchronous-I/O CosmoFlow's main.py.
namespace shardtrain {

/// Whether the config that these arguments name, by the original's flag or default, is the original's kind.
bool is_cosmoflow_command(const Arguments& arguments);
void run_cosmoflow_command(const Arguments& arguments, ProcessGroup& group);
/// For --help.
std::string describe_cosmoflow_flags();

}  // namespace shardtrain
