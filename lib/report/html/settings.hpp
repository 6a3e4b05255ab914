#pragma once

#include "lib/config/config.hpp"
#include "lib/report/html/html.hpp"

namespace shardtrain {

/// Each key that has a value, with that value. Shell code that may export a secret is left out.
std::vector<TableRow> list_settings(const Config& config);

}  // namespace shardtrain
