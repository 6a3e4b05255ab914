#pragma once

#include "lib/config/rules.hpp"

namespace shardtrain {

rules::Rule data_section();
/// Accepts a shared library with optional settings.
rules::Rule plugin();

}  // namespace shardtrain
