#pragma once

#include <vector>

#include "lib/report/history/history.hpp"
#include "lib/report/html/html.hpp"
#include "lib/run/commit.hpp"

namespace shardtrain {

/// What a work directory holds about its run.
struct StoredRun {
  std::string name;
  Setup setup;
  Commit commit;
  History history;
};

/// Returns nothing unless the run has passed its trial step.
std::optional<StoredRun> read_stored_run(const WorkDir& work, const std::string& name);

/// Returns the headings and then a row for each run: its progress, its results, and each setting in which the
/// runs differ.
std::vector<TableRow> compare_runs(const std::vector<StoredRun>& runs);

}  // namespace shardtrain
