#pragma once

#include <cstdint>
#include <string_view>

// What a program prints for a person. Colour is for terminals, and NO_COLOR turns it off.
namespace shardtrain {

enum class Verbosity : std::uint8_t { quiet, normal, verbose };

/// Of this process, as its flags have set it.
Verbosity& verbosity();
/// Whether the file descriptor leads to a terminal that understands escape codes.
bool is_capable_terminal(int descriptor);

/// To standard output, unless that is to be quiet.
void print_line(std::string_view line);
void print_warning(std::string_view message);
void print_error(std::string_view program, std::string_view message);

}  // namespace shardtrain
