#pragma once

#include "lib/base/program.hpp"
#include "worker/serve/process_group.hpp"

// These functions accept the command line of asynchronous-I/O CosmoFlow's main.py.
namespace shardtrain {

/// Returns whether the arguments name a CosmoFlow config, through main.py's flag or by default.
bool is_cosmoflow_command(const Arguments& arguments);
void run_cosmoflow_command(const Arguments& arguments, ProcessGroup& group);
/// Returns the flags' text for --help.
std::string describe_cosmoflow_flags();

}  // namespace shardtrain
