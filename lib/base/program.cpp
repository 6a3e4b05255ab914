#include "lib/base/program.hpp"

#include <boost/program_options/parsers.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <csignal>
#include <iostream>

#include "lib/base/error.hpp"
#include "lib/base/failure.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/log.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view completion_flag = "--complete=";

void add_verbosity_option(po::options_description& options, const char* name, LogLevel level,
                          const char* help) {
  const auto choose = [level](bool is_given) {
    if (is_given && std::exchange(terminal_level, level) != LogLevel::info)
      throw InputError("expected either --quiet or --verbose, found both");
  };
  options.add_options()(name, po::bool_switch()->notifier(choose), help);
}

Arguments long_flags(const po::options_description& options) {
  Arguments flags;
  for (const auto& option : options.options()) flags.push_back("--" + option->long_name());
  return flags;
}

/// Prints the candidates for shell completion. If there are none, the shell offers file names.
void print_completions(const std::string& words, const po::options_description& options,
                       const ValueHints& hints) {
  const std::string previous = words.substr(0, words.find(' '));
  const std::string typed = words.substr(words.find(' ') + 1);
  const po::option_description* option =
      previous.starts_with('-')
          ? options.find_nothrow(previous.substr(previous.starts_with("--") ? 2 : 0), false)
          : nullptr;
  Arguments candidates;
  if (option != nullptr && option->semantic()->min_tokens() > 0) {
    if (hints) candidates = hints(option->long_name(), typed);
  } else if (typed.starts_with('-')) {
    candidates = long_flags(options);
  }
  for (const std::string& candidate : candidates) {
    if (candidate.starts_with(typed)) std::cout << candidate << "\n";
  }
}

}  // namespace

void add_quiet_option(po::options_description& options) {
  add_verbosity_option(options, "quiet", LogLevel::warning, "print only warnings and errors");
}

void add_verbosity_options(po::options_description& options) {
  add_quiet_option(options);
  add_verbosity_option(options, "verbose", LogLevel::debug, "also print every merge, and what workers do");
}

int run_program(std::string_view name, int argc, char** argv,
                const std::function<void(const Arguments&)>& body) {
  const auto fail = [&](std::string_view message, int status) {
    log_error(std::format("{}: {}", name, message));
    return status;
  };
  // A reader of our output that goes away, as `head` does, should not end a run.
  (void)std::signal(SIGPIPE, SIG_IGN);
  try {
    body(Arguments(argv + 1, argv + argc));
    return 0;
  } catch (const Interrupted& interrupted) {
    return fail(std::format("interrupted; {}", how_to_resume), 128 + interrupted.signal);
  } catch (const po::error& error) {
    return fail(std::format("{} (see --help)", error.what()), 2);
  } catch (const InputError& error) {
    return fail(error.what(), 2);
  } catch (const std::exception& error) {
    return fail(Failure::of(error).message, 1);
  }
}

std::optional<po::variables_map> parse_arguments(const Arguments& arguments, std::string_view usage,
                                                 po::options_description options, Arguments* operands,
                                                 const ValueHints& hints) {
  options.add_options()("version", "print the version")("help,h", "print this help");
  if (arguments.size() == 1 && arguments.front().starts_with(completion_flag)) {
    print_completions(arguments.front().substr(completion_flag.size()), options, hints);
    return std::nullopt;
  }
  // With abbreviations, a new flag could change what an old script means.
  constexpr int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
  po::parsed_options parsed(&options);
  try {
    parsed = po::command_line_parser(arguments).options(options).style(style).run();
  } catch (const po::unknown_option& error) {
    const std::string given = error.get_option_name().substr(0, error.get_option_name().find('='));
    throw InputError("unknown option {}; {}", quote(given), suggest(given, long_flags(options)));
  }

  po::variables_map given;
  po::store(parsed, given);
  if (given.contains("help")) {
    std::cout << usage << "\n" << options;
    return std::nullopt;
  }
  if (given.contains("version")) {
    std::cout << "shardtrain " SHARDTRAIN_VERSION "\n";
    return std::nullopt;
  }
  Arguments words = po::collect_unrecognized(parsed.options, po::include_positional);
  if (operands != nullptr) {
    *operands = std::move(words);
  } else if (!words.empty()) {
    throw InputError("unexpected argument {} (see --help)", quote(words.front()));
  }
  po::notify(given);
  return given;
}

}  // namespace shardtrain
