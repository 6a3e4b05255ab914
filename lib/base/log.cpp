#include "lib/base/log.hpp"

#define FMT_HEADER_ONLY
#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/ostream_sink.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "lib/base/host.hpp"

namespace shardtrain {
namespace {

spdlog::level::level_enum spdlog_level(LogLevel level) {
  using namespace spdlog::level;
  return std::array{debug, info, warn, err}.at(static_cast<std::size_t>(level));
}

/// Prints warnings and errors to standard error, and other messages to standard output.
class TerminalSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void show_status_line(std::string_view line) {
    if (shows_status_line_ || !line.empty()) std::cout << '\r' << line << "\x1b[K" << std::flush;
    shows_status_line_ = !line.empty();
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (message.level < spdlog_level(terminal_level)) return;
    show_status_line("");
    const bool is_warning = message.level == spdlog::level::warn;
    std::string line =
        std::string(is_warning ? "warning: " : "").append(message.payload.begin(), message.payload.end()) +
        "\n";
    const bool is_news = message.level < spdlog::level::warn;
    if (!is_news && is_capable_terminal(STDERR_FILENO) && environment_variable("NO_COLOR").empty())
      line.insert(line.find(':') + 1, "\x1b[0m").insert(0, is_warning ? "\x1b[1;33m" : "\x1b[1;31m");
    // One write keeps the lines of several processes apart.
    (is_news ? std::cout : std::cerr) << line << std::flush;
  }
  void flush_() override {}

  bool shows_status_line_ = false;
};

struct Logging {
  std::shared_ptr<TerminalSink> terminal = std::make_shared<TerminalSink>();
  std::ofstream file;
  spdlog::logger logger{"", terminal};

  Logging() { logger.set_level(spdlog::level::debug); }
};

Logging& logging() {
  static Logging instance;
  return instance;
}

spdlog::sink_ptr timed_sink(std::ostream& stream) {
  auto sink = std::make_shared<spdlog::sinks::ostream_sink_mt>(stream, /*force_flush=*/true);
  sink->set_formatter(
      std::make_unique<spdlog::pattern_formatter>("%Y-%m-%dT%T.%eZ %-7l %v", spdlog::pattern_time_type::utc));
  return sink;
}

}  // namespace

void log_message(LogLevel level, std::string_view message) {
  logging().logger.log(spdlog_level(level), message);
}

void open_log_file(const std::filesystem::path& path) {
  using std::filesystem::perms;
  Logging& state = logging();
  state.file = std::ofstream(path, std::ios::app);
  std::error_code ignored;
  permissions(path, perms::group_write | perms::others_write, std::filesystem::perm_options::remove, ignored);
  state.file << log_heading() << std::flush;
  state.logger.sinks() = {state.terminal, timed_sink(state.file)};
}

void log_to_standard_error() { logging().logger.sinks() = {timed_sink(std::cerr)}; }

void show_status_line(std::string_view line) { logging().terminal->show_status_line(line); }

}  // namespace shardtrain
