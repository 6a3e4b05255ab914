#include "common/failure.hpp"

#include "common/error.hpp"

namespace shardtrain {

Failure Failure::of(const std::exception& error) {
  if (dynamic_cast<const InputError*>(&error) != nullptr) return {FailureKind::input, error.what()};
  if (dynamic_cast<const DivergenceError*>(&error) != nullptr) return {FailureKind::divergence, error.what()};
  return {FailureKind::other, error.what()};
}

void Failure::raise() const {
  if (kind == FailureKind::input) throw InputError("{}", message);
  if (kind == FailureKind::divergence) throw DivergenceError("{}", message);
  throw Error("{}", message);
}

}  // namespace shardtrain
