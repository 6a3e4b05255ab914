#pragma once

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/variables_map.hpp>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardtrain {

namespace po = boost::program_options;
using Arguments = std::vector<std::string>;

/// Runs a program's body, and turns what it throws into a message and the documented exit status.
int run_program(std::string_view name, int argc, char** argv,
                const std::function<void(const Arguments&)>& body);

/// Parses `arguments` into the variables that `options` names, and words that are not options into
/// `operands`, where those are allowed. Returns nothing after answering --help or --version.
std::optional<po::variables_map> parse_arguments(const Arguments& arguments, std::string_view usage,
                                                 po::options_description options,
                                                 Arguments* operands = nullptr);

}  // namespace shardtrain
