#pragma once

#include <memory>

#include "worker/models/model.hpp"
#include "worker/serve/process_group.hpp"
#include "worker/train/exchange/exchange.hpp"
#include "worker/train/optimizer.hpp"

namespace shardtrain {

/// Returns the exchange for the setup's merge mode. All arguments must outlive the exchange.
std::unique_ptr<Exchange> make_exchange(const Setup& setup, ProcessGroup& group, const Model& model,
                                        Optimizer& optimizer);

}  // namespace shardtrain
