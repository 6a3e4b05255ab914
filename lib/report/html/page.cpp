#include "lib/report/html/page.hpp"

#include <algorithm>
#include <ranges>

#include "lib/base/host.hpp"
#include "lib/base/text.hpp"
#include "lib/plan/metrics.hpp"
#include "lib/report/bottlenecks.hpp"
#include "lib/report/descriptions.hpp"
#include "lib/report/history/measure.hpp"
#include "lib/report/html/charts.hpp"
#include "lib/report/html/settings.hpp"
#include "lib/report/html/style.hpp"

namespace shardtrain {
namespace {

Html section(const char* id, const char* heading, const Html& content) {
  return element("section", {{"id", id}}, element("h2", {}, heading) + content);
}

Html note(const std::string& text) { return element("p", {{"class", "note"}}, text); }

std::string percent(double part, double whole) {
  return whole > 0 ? std::format("{:.0f}%", 100 * part / whole) : "-";
}

std::string rate(double samples, double seconds) {
  return seconds > 0 ? describe_rate(samples / seconds) : "-";
}

/// Returns a table that shows the first rows and collapses the rest.
Html long_table(const TableRow& headings, const std::vector<TableRow>& rows) {
  constexpr std::ptrdiff_t most_shown = 10;
  if (std::ssize(rows) <= most_shown) return table(headings, rows);
  return table(headings, {rows.begin(), rows.begin() + most_shown}) +
         element("details", {},
                 element("summary", {}, with_commas(std::ssize(rows) - most_shown) + " more") +
                     table(headings, {rows.begin() + most_shown, rows.end()}));
}

Html key_figures(const Setup& setup, const Commit& commit, const History& history) {
  Html cards;
  const auto add = [&](const std::string& name, const std::string& value) {
    cards += element("div", {}, element("dt", {}, name) + element("dd", {}, value));
  };
  if (const auto& best = commit.best)
    add(std::format("best validation, epoch {}", best->epoch),
        describe_metrics({{setup.config.train.monitor, best->value}}));
  if (commit.round > 0) {
    add("training loss, last round", figure(commit.last_round.mean_loss()));
    add(commit.ends_epoch() ? "samples/s, last epoch" : "samples/s, this epoch",
        rate(static_cast<double>(commit.epoch.training.samples), commit.epoch.seconds));
  }
  if (!history.starts.empty()) {
    const PhaseSeconds totals = history.timeline.totals();
    add("time", describe_seconds(history.seconds));
    add("device utilisation", percent(totals[Phase::compute], totals.held()));
  }
  return element("dl", {{"class", "cards"}}, cards);
}

Html heading(const WorkDir& work, const Setup& setup, const Commit& commit, const History& history) {
  const TrainConfig& train = setup.config.train;
  const std::optional<std::string> failure = last_failure(work);
  const char* state = failure                     ? "Failed after"
                      : commit.stops_early(train) ? "Stopped early after"
                      : commit.finishes(train)    ? "Finished"
                                                  : "So far";
  Html html = element("h1", {}, work.root().filename().string()) +
              note(std::format("{} {} of {}, in {}. Written {}, from {}.", state, commit.position.epoch,
                               counted(train.epochs, "epoch"), counted(commit.round, "round"),
                               date_and_time(), work.root().string()));
  if (failure) html += element("pre", {{"class", "failure"}}, *failure);
  return html + key_figures(setup, commit, history);
}

Html with_settings_marked(const std::string& advice) {
  Html html;
  bool is_setting = false;
  for (const auto part : std::views::split(advice, '`')) {
    const std::string text(part.begin(), part.end());
    html += std::exchange(is_setting, !is_setting) ? element("code", {}, text) : Html(text);
  }
  return html;
}

Html bottlenecks(const Setup& setup, const History& history) {
  Html html;
  for (const Finding& finding : find_bottlenecks(setup, history))
    html +=
        element("p", {}, element("strong", {}, finding.cause) + " " + with_settings_marked(finding.advice));
  return html.markup().empty() ? note("Nothing stands out so far.") : html;
}

constexpr int most_small_charts = 24;  // worker.command may report any number of metrics.

Html small_chart(const std::string& name, const std::vector<Series>& series) {
  const std::map<std::string, std::string> captions{{tag::learning_rate, "learning rate"},
                                                    {tag::gradient_norm, "gradient norm"},
                                                    {tag::drift, "shards' distance from their mean"},
                                                    {tag::speed, "samples/s"},
                                                    {tag::data_wait, "data wait, as a share of training"}};
  const char* split = name.starts_with(tag::valid_prefix) ? "validation " : "training ";
  const std::string caption =
      captions.contains(name) ? captions.at(name) : split + name.substr(name.find('/') + 1);
  return element("figure", {}, element("figcaption", {}, caption) + line_chart(caption, series, 312, 130));
}

Html curves(const History& history) {
  std::vector<Series> losses;
  Html legend;
  Html validation;
  Html others;
  int small_charts = 0;
  for (const auto& [name, curve] : history.curves) {
    if (curve.points.empty()) continue;
    const bool is_validation = name.starts_with(tag::valid_prefix);
    const Series series{&curve, is_validation ? "valid" : "train"};
    const std::string figure_name = name.substr(name.find('/') + 1);
    if (figure_name == "loss") {
      losses.push_back(series);
      legend +=
          key_for(series.style, is_validation ? "validation loss"
                                              : "training loss, from the lowest shard's to the highest");
    } else if (++small_charts <= most_small_charts) {
      (is_validation ? validation : others) += small_chart(name, {series});
    }
  }
  if (losses.empty()) return note("No round has been trained yet.");
  return element("p", {{"class", "legend"}}, legend) + line_chart("Loss", losses, 960, 230) +
         element("div", {{"class", "small"}}, validation + others);
}

Html workers(const History& history) {
  if (history.timeline.rows.empty()) return note("No worker's time has been recorded yet.");
  std::string caption = std::format(
      "A job takes over the row of one that has ended. Each column is {:.3g} s, stacked by what that time "
      "went to.",
      history.timeline.column_seconds);
  if (history.starts.size() > 1) caption += " A dashed line is a resume; the pause before it is left out.";
  return shares_chart(history.timeline.totals()) + timeline_chart(history) + note(caption);
}

Html devices(const History& history) {
  std::multimap<double, TableRow> by_rate;
  for (const auto& [host, uses] : history.devices) {
    for (const auto& [device, use] : uses) {
      const auto samples = static_cast<double>(use.samples);
      by_rate.emplace(use.samples > 0 ? samples / use.training_seconds : 0,
                      TableRow{host, device, with_commas(use.tasks), rate(samples, use.training_seconds),
                               describe_seconds(use.seconds.held()),
                               percent(use.seconds[Phase::compute], use.seconds.held())});
    }
  }
  const auto rows = std::views::values(by_rate);
  return long_table({"Host", "Device", "Tasks", "Samples/s a task", "Held by workers", "Utilisation"},
                    {rows.begin(), rows.end()}) +
         note("The slowest come first. Utilisation is the share of that time that went to compute.");
}

Html retries(const History& history) {
  if (history.setback_count == 0) return element("p", {}, "None: every task was done at its first attempt.");
  std::vector<TableRow> rows;
  for (const LostAttempt& attempt : std::views::reverse(history.setbacks))
    rows.push_back({describe_seconds(attempt.at), attempt.task, attempt.host, attempt.cause});
  return element("p", {}, counted(history.setback_count, "attempt") + " gave no result. The latest:") +
         long_table({"After", "Task", "Host", "Cause"}, rows);
}

Html versions(const History& history) {
  std::vector<TableRow> rows;
  for (const Start& start : std::views::reverse(history.starts))
    rows.push_back({start.date, start.host, start.versions});
  return long_table({"Started", "On", "Built with"}, rows);
}

Html config(const Setup& setup) {
  return element("pre", {}, describe_setup(setup)) +
         element("details", {},
                 element("summary", {}, "Every setting") +
                     table({"Key", "Value"}, list_settings(setup.config)) +
                     note("Durations are in seconds and sizes in MiB. launch.setup and launch.prefix are "
                          "left out."));
}

std::string page(const std::string& title, const Html& body) {
  const Html head =
      lone_tag("meta", {{"charset", "utf-8"}}) +
      lone_tag("meta", {{"http-equiv", "Content-Security-Policy"},
                        {"content", "default-src 'none'; style-src 'unsafe-inline'"}}) +
      lone_tag("meta", {{"name", "viewport"}, {"content", "width=device-width, initial-scale=1"}}) +
      element("title", {}, "shardtrain: " + title) + element("style", {}, report_style);
  return "<!DOCTYPE html>\n" +
         element("html", {{"lang", "en"}}, element("head", {}, head) + element("body", {}, body)).markup() +
         "\n";
}

}  // namespace

std::string comparison_page(const std::vector<StoredRun>& runs) {
  constexpr std::size_t colours = 8;
  Html legend;
  std::map<std::string, std::vector<Series>> series;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const std::string style = std::format("run{}", i % colours);
    legend += key_for(style, runs[i].name);
    for (const auto& [name, curve] : runs[i].history.curves) {
      if (!curve.points.empty()) series[name].push_back({&curve, style});
    }
  }
  Html charts;
  // The reverse order of the names puts validation first.
  for (const auto& [name, lines] : series | std::views::reverse | std::views::take(most_small_charts))
    charts += small_chart(name, lines);
  const std::vector<TableRow> rows = compare_runs(runs);
  const std::string title = counted(std::ssize(runs), "run");
  return page(title, element("h1", {}, title) +
                         section("runs", "Results, and settings that differ",
                                 table(rows.front(), {rows.begin() + 1, rows.end()})) +
                         section("curves", "Curves",
                                 element("p", {{"class", "legend"}}, legend) +
                                     element("div", {{"class", "small"}}, charts)));
}

std::string report_page(const WorkDir& work, const Setup& setup, const Commit& commit,
                        const History& history) {
  const auto if_recorded = [&](const Html& content) {
    return history.starts.empty() ? note("Not recorded.") : content;
  };
  Html body = heading(work, setup, commit, history);
  body += section("verdict", "What held the run back", if_recorded(bottlenecks(setup, history)));
  body += section("timeline", "Where the workers' time went", if_recorded(workers(history)));
  body += section("curves", "Curves", curves(history));
  body += section("devices", "Devices", if_recorded(devices(history)));
  body += section("retries", "Retries", if_recorded(retries(history)));
  body += section("config", "Config", config(setup));
  body += section("versions", "Versions", if_recorded(versions(history)));
  return page(work.root().filename(), body);
}

}  // namespace shardtrain
