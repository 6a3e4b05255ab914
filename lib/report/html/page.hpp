#pragma once

#include <string>

#include "lib/report/comparison.hpp"
#include "lib/report/history/history.hpp"
#include "lib/run/commit.hpp"

namespace shardtrain {

/// Returns report.html, a single page that has no scripts and loads nothing else.
std::string report_page(const WorkDir& work, const Setup& setup, const Commit& commit,
                        const History& history);
/// Returns a page like it that has the runs in one table and one set of curves.
std::string comparison_page(const std::vector<StoredRun>& runs);

}  // namespace shardtrain
