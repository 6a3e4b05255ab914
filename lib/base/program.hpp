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

/// The first function adds --quiet, and the second adds --quiet and --verbose.
void add_quiet_option(po::options_description& options);
void add_verbosity_options(po::options_description& options);

/// Returns the shell completions for an option's value, given the option's long name and the text so far.
using ValueHints = std::function<Arguments(const std::string& option, const std::string& typed)>;

/// Parses `arguments` into the variables that `options` names. Other words go into `operands`, or are an
/// error if `operands` is null. Returns nothing after answering --help, --version, or the
/// `--complete="PREVIOUS_WORD WORD"` of scripts/completion.bash.
std::optional<po::variables_map> parse_arguments(const Arguments& arguments, std::string_view usage,
                                                 po::options_description options,
                                                 Arguments* operands = nullptr, const ValueHints& hints = {});

}  // namespace shardtrain
