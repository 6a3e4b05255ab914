#pragma once

#include <string>

#include "lib/report/history/history.hpp"
#include "lib/run/commit.hpp"

namespace shardtrain {

/// report.html: one page without scripts, which loads nothing else.
std::string report_page(const WorkDir& work, const Setup& setup, const Commit& commit,
                        const History& history);

}  // namespace shardtrain
