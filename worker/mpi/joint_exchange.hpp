#pragma once

#include <memory>

#include "worker/exchange.hpp"
#include "worker/models/model.hpp"
#include "worker/mpi/group.hpp"
#include "worker/optimizer.hpp"

namespace shardtrain {

/// The exchange for the setup's merge mode. All arguments must outlive it.
std::unique_ptr<Exchange> make_exchange(const Setup& setup, Group& group, const Model& model,
                                        Optimizer& optimizer);

}  // namespace shardtrain
