#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace shardtrain {

// The process has one logger. A terminal gets plain lines, and a log gets each line with its time and level.

enum class LogLevel : std::uint8_t { debug, info, warning, error };

/// The terminal shows this level and those above it. --verbose and --quiet set it.
inline LogLevel terminal_level = LogLevel::info;

void log_message(LogLevel level, std::string_view message);
inline void log_debug(std::string_view message) { log_message(LogLevel::debug, message); }
inline void log_info(std::string_view message) { log_message(LogLevel::info, message); }
inline void log_warning(std::string_view message) { log_message(LogLevel::warning, message); }
/// The message begins with the program's name and a colon.
inline void log_error(std::string_view message) { log_message(LogLevel::error, message); }

/// Appends a heading and all later messages to the file too. Call this before other threads log.
void open_log_file(const std::filesystem::path& path);
/// Treats standard error as a log instead of a terminal, as a worker's job does.
void log_to_standard_error();

/// Shows a line on the terminal until the next status line or message replaces it. An empty line erases it.
void show_status_line(std::string_view line);

}  // namespace shardtrain
