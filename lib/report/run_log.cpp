#include "lib/report/run_log.hpp"

#include <unistd.h>

#include <iostream>

#include "lib/base/host.hpp"
#include "lib/base/terminal.hpp"
#include "lib/report/descriptions.hpp"

namespace shardtrain {

RunLog::RunLog(Run& run, bool has_status_line)
    : run_(&run),
      log_(run.work().run_log(), std::ios::app),
      can_redraw_(has_status_line && is_capable_terminal(STDOUT_FILENO) && verbosity() != Verbosity::quiet) {
  std::error_code ignored;
  fs::permissions(run.work().run_log(), fs::perms::group_write | fs::perms::others_write,
                  fs::perm_options::remove, ignored);
  log_ << log_heading();
}

void RunLog::say(const std::string& line) {
  erase_status_line();
  print_line(line);
  log_only(line);
}

void RunLog::say_if_verbose(const std::string& line) {
  verbosity() == Verbosity::verbose ? say(line) : log_only(line);
}

void RunLog::warn(const std::string& line) {
  erase_status_line();
  print_warning(line);
  log_only("warning: " + line);
}

void RunLog::log_only(const std::string& line) { log_ << line << '\n' << std::flush; }

void RunLog::tell_start() {
  say(describe_setup(run_->setup()));
  for (const std::string& note : run_->resume_notes()) say(note);
  pass_on_warnings();
}

bool RunLog::tell_commit() {
  pass_on_warnings();
  const Setup& setup = run_->setup();
  const Commit& commit = run_->last_commit();
  const bool is_news = is_merge_news(setup, commit);
  if (is_news)
    can_redraw_ ? say_if_verbose(describe_merge(setup, commit)) : say(describe_merge(setup, commit));
  if (commit.ends_epoch()) say(describe_epoch(setup, commit));
  return is_news || commit.ends_epoch();
}

void RunLog::tell_outcome() {
  pass_on_warnings();
  say(describe_outcome(run_->work(), run_->setup(), run_->last_commit(), run_->recorder().history()));
}

void RunLog::pass_on_warnings() {
  for (const std::string& warning : run_->take_warnings()) warn(warning);
}

void RunLog::draw_status_line(const std::string& line) {
  std::cout << '\r' << line << "\x1b[K" << std::flush;
  shows_status_line_ = true;
}

void RunLog::erase_status_line() {
  if (std::exchange(shows_status_line_, false)) std::cout << "\r\x1b[K" << std::flush;
}

}  // namespace shardtrain
