#include "common/program.hpp"

#include <boost/program_options/parsers.hpp>
#include <csignal>
#include <iostream>

#include "common/error.hpp"
#include "common/failure.hpp"
#include "common/interrupt.hpp"
#include "common/text.hpp"

namespace shardtrain {

int run_program(std::string_view name, int argc, char** argv,
                const std::function<void(const Arguments&)>& body) {
  const auto fail = [&](std::string_view message, int status) {
    std::cerr << std::format("{}: {}\n", name, message);
    return status;
  };
  // A reader of our output that goes away, as `head` does, should not end a run.
  (void)std::signal(SIGPIPE, SIG_IGN);
  try {
    body(Arguments(argv + 1, argv + argc));
    return 0;
  } catch (const Interrupted& interrupted) {
    return fail("interrupted; the same command resumes", 128 + interrupted.signal);
  } catch (const po::error& error) {
    return fail(std::format("{} (see --help)", error.what()), 2);
  } catch (const InputError& error) {
    return fail(error.what(), 2);
  } catch (const std::exception& error) {
    return fail(Failure::of(error).message, 1);
  }
}

std::optional<po::variables_map> parse_arguments(const Arguments& arguments, std::string_view usage,
                                                 po::options_description options, Arguments* operands) {
  options.add_options()("version", "print the version")("help,h", "print this help");
  // With abbreviations, a new flag could change what an old script means.
  constexpr int style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
  po::parsed_options parsed(&options);
  try {
    parsed = po::command_line_parser(arguments).options(options).style(style).run();
  } catch (const po::unknown_option& error) {
    std::vector<std::string> known;
    for (const auto& option : options.options()) known.push_back("--" + option->long_name());
    const std::string given = error.get_option_name().substr(0, error.get_option_name().find('='));
    throw InputError("unknown option {}; {}", quote(given), suggest(given, known));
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
