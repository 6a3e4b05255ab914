#include "lib/report/comparison.hpp"

#include "lib/base/log.hpp"
#include "lib/base/text.hpp"
#include "lib/plan/metrics.hpp"
#include "lib/report/history/measure.hpp"
#include "lib/report/html/settings.hpp"
#include "lib/run/changes.hpp"

namespace shardtrain {
namespace {

using Cells = std::vector<std::pair<std::string, std::string>>;

Cells results_of(const StoredRun& run) {
  const TrainConfig& train = run.setup.config.train;
  Cells cells{{"run", run.name},
              {"epochs", std::format("{}/{}", run.commit.position.epoch, train.epochs)},
              {"time", describe_seconds(run.history.seconds)}};
  if (run.commit.round > 0) cells.emplace_back("train loss", figure(run.commit.epoch.training.mean_loss()));
  for (const auto& [name, curve] : run.history.curves) {
    if (name.starts_with(tag::valid_prefix) && !curve.points.empty())
      cells.emplace_back("valid " + name.substr(tag::valid_prefix.size()), figure(curve.points.back().mean));
  }
  if (const auto& best = run.commit.best)
    cells.emplace_back(
        "best", std::format("{} in epoch {}", describe_metrics({{train.monitor, best->value}}), best->epoch));
  return cells;
}

Cells settings_of(const StoredRun& run) {
  Cells cells;
  for (const TableRow& row : list_settings(run.setup.config)) cells.emplace_back(row.front(), row.back());
  return cells;
}

}  // namespace

std::optional<StoredRun> read_stored_run(const WorkDir& work, const std::string& name) {
  const std::optional<Commit> commit = last_readable_commit(work);
  if (!commit) return std::nullopt;
  StoredRun run{name, read_setup(work, commit->setup), *commit};
  run.setup.config = with_recorded_launch(work, run.setup.config);
  try {
    run.history = read_history(work.history());
  } catch (const Error& error) {
    log_warning(std::format("{}; the report shows the last round alone", error.what()));
  }
  end_curves_with(run.setup, run.commit, run.history);
  return run;
}

std::vector<TableRow> compare_runs(const std::vector<StoredRun>& runs) {
  std::vector<TableRow> table(runs.size() + 1);
  for (const auto cells_of : {results_of, settings_of}) {
    std::vector<std::string> headings;
    std::map<std::string, TableRow> columns;
    for (std::size_t i = 0; i < runs.size(); ++i) {
      for (const auto& [heading, value] : cells_of(runs[i])) {
        if (columns.try_emplace(heading, runs.size(), "-").second) headings.push_back(heading);
        columns[heading][i] = value;
      }
    }
    for (const std::string& heading : headings) {
      const TableRow& column = columns[heading];
      if (cells_of == settings_of && std::ranges::count(column, column.front()) == std::ssize(column))
        continue;
      table.front().push_back(heading);
      for (std::size_t i = 0; i < runs.size(); ++i) table[i + 1].push_back(column[i]);
    }
  }
  return table;
}

}  // namespace shardtrain
