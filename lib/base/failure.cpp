#include "lib/base/failure.hpp"

#include <cerrno>
#include <system_error>

#include "lib/base/error.hpp"

namespace shardtrain {
namespace {

class ForwardedError : public Error {
 public:
  explicit ForwardedError(const Failure& failure) : Error("{}", failure.message), kind(failure.kind) {}
  FailureKind kind;
};

}  // namespace

Failure Failure::of(const std::exception& error) {
  const std::string message = error.what();
  if (const auto* passed_on = dynamic_cast<const ForwardedError*>(&error)) return {passed_on->kind, message};
  if (dynamic_cast<const InputError*>(&error) != nullptr) return {FailureKind::input, message};
  if (dynamic_cast<const DivergenceError*>(&error) != nullptr) return {FailureKind::divergence, message};
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  const int cause = system != nullptr ? system->code().value() : 0;
  if (cause == ENOSPC || cause == EDQUOT)
    return {FailureKind::no_space, message + "; make room, and run the same command again"};
  return {cause == ESTALE || cause == EIO ? FailureKind::transient_io : FailureKind::other, message};
}

void Failure::raise() const {
  if (kind == FailureKind::input) throw InputError("{}", message);
  throw ForwardedError(*this);
}

}  // namespace shardtrain
