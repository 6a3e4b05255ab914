#pragma once

#include "lib/config/rules.hpp"

namespace shardtrain {

rules::Rule data_section();
/// A shared library, and perhaps options for it.
rules::Rule plugin();

}  // namespace shardtrain
