#include "lib/base/terminal.hpp"

#include <unistd.h>

#include <format>
#include <iostream>

#include "lib/base/host.hpp"

namespace shardtrain {
namespace {

/// In one write, so that lines of several processes do not mix.
void print_labelled(std::string_view label, std::string_view colour, std::string_view message) {
  const bool has_colour = is_capable_terminal(STDERR_FILENO) && environment_variable("NO_COLOR").empty();
  std::cerr << (has_colour ? std::format("\x1b[1;{}m{}:\x1b[0m {}\n", colour, label, message)
                           : std::format("{}: {}\n", label, message));
}

}  // namespace

Verbosity& verbosity() {
  static Verbosity chosen = Verbosity::normal;
  return chosen;
}

bool is_capable_terminal(int descriptor) {
  return ::isatty(descriptor) == 1 && environment_variable("TERM") != "dumb";
}

void print_line(std::string_view line) {
  if (verbosity() != Verbosity::quiet) std::cout << line << '\n' << std::flush;
}

void print_warning(std::string_view message) { print_labelled("warning", /*colour=*/"33", message); }

void print_error(std::string_view program, std::string_view message) {
  print_labelled(program, /*colour=*/"31", message);
}

}  // namespace shardtrain
