#pragma once

#include "lib/config/config.hpp"
#include "lib/report/html/html.hpp"

namespace shardtrain {

/// Returns a row for each key that has a value. Shell code is left out, because it may export a secret.
std::vector<TableRow> list_settings(const Config& config);

}  // namespace shardtrain
