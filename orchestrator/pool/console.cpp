#include "orchestrator/pool/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "lib/base/host.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

constexpr double seconds_between_bars = 0.1;
constexpr double seconds_between_lines = 60;

int terminal_columns() {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string summarise(const std::vector<JobView>& jobs) {
  const auto count = [&](const char* state) { return std::ranges::count(jobs, state, &JobView::state); };
  std::string text = counted(count("working") + count("idle"), "worker");
  if (const auto first = std::ranges::find(jobs, "pending", &JobView::state); first != jobs.end()) {
    text += std::format(", {} queued", count("pending")) +
            (first->detail.empty() ? "" : " (" + first->detail + ")");
  }
  return text;
}

}  // namespace

std::string progress_line(const Progress& progress, int columns) {
  std::string figures = std::format("{:3.0f}%", std::floor(100 * progress.fraction));
  if (progress.samples_per_second)
    figures += std::format("  {} samples/s", describe_rate(*progress.samples_per_second));
  if (progress.seconds_left) figures += std::format("  {} left", describe_seconds(*progress.seconds_left));
  if (progress.loss) figures += std::format("  loss {}", figure(*progress.loss));
  if (!progress.jobs.empty()) figures += "  " + progress.jobs;

  // The width depends on the terminal alone, so that the bar does not jitter as the figures change.
  const int width = std::min(columns - (progress.jobs.empty() ? 68 : 92), 40);
  std::string line = progress.activity + " ";
  if (width >= 5)
    line += std::format("[{:-<{}}] ", std::string(static_cast<std::size_t>(progress.fraction * width), '#'),
                        width);
  line += figures;
  return columns == 0 ? line : line.substr(0, columns - 1);
}

Console::Console(Run& run)
    : run_(&run), can_redraw_(is_capable_terminal(STDOUT_FILENO) && terminal_level <= LogLevel::info) {
  run.add_observer(*this);
}

bool Console::wants_progress() const {
  return since_shown_.seconds() >= (can_redraw() ? seconds_between_bars : seconds_between_lines);
}

void Console::show_progress(Progress progress, const std::vector<JobView>& jobs) {
  if (!run_->setup().config.launch.is_local()) progress.jobs = summarise(jobs);
  can_redraw() ? show_status_line(progress_line(progress, terminal_columns()))
               : log_info(progress_line(progress, 0));
  since_shown_.restart();
}

void Console::on_commit() {
  // The commit's own line shows the progress.
  if (!can_redraw() && !run_->setup().config.data.is_null) since_shown_.restart();
}

Progress Console::measure(TaskKind kind, int64_t samples_done) {
  const Commit& last = run_->last_commit();
  const int epochs = run_->setup().config.train.epochs;
  const int64_t per_epoch = run_->setup().samples_per_epoch();
  if (kind == TaskKind::finish) return {.activity = "the end of the script", .fraction = 1};
  int64_t in_epoch = last.position.step == 0 ? 0 : last.epoch.training.samples;
  if (kind != TaskKind::trial)
    in_epoch = kind == TaskKind::train ? std::min(in_epoch + samples_done, per_epoch) : per_epoch;
  const int64_t trained = last.position.epoch * per_epoch + in_epoch;

  Progress progress{.activity = kind == TaskKind::trial
                                    ? "trial step"
                                    : std::format("epoch {}/{}", last.position.epoch + 1, epochs),
                    .fraction = static_cast<double>(trained) / static_cast<double>(epochs * per_epoch)};
  if (last.round > 0) progress.loss = last.last_round.mean_loss();
  if (!first_samples_ && kind == TaskKind::train && samples_done > 0) {
    first_samples_ = trained;
    since_first_samples_.restart();
  }
  if (first_samples_ && trained > *first_samples_) {
    const double rate = static_cast<double>(trained - *first_samples_) / since_first_samples_.seconds();
    progress.samples_per_second = rate;
    progress.seconds_left = static_cast<double>(epochs * per_epoch - trained) / rate;
  }
  return progress;
}

}  // namespace shardtrain
