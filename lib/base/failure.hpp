#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "lib/base/json.hpp"

namespace shardtrain {

enum class FailureKind : std::uint8_t {
  other,         ///< A retry may succeed.
  transient_io,  ///< The file server had an error that is probably transient.
  script,  ///< A PyTorch script has raised an error. A retry may succeed, unless the error repeats exactly.
  // A retry cannot fix the remaining kinds.
  input,
  divergence,
  no_space,
};
NLOHMANN_JSON_SERIALIZE_ENUM(FailureKind, {{FailureKind::other, "other"},
                                           {FailureKind::transient_io, "transient_io"},
                                           {FailureKind::script, "script"},
                                           {FailureKind::input, "input"},
                                           {FailureKind::divergence, "divergence"},
                                           {FailureKind::no_space, "no_space"}})

/// An exception in a form that can be sent to another process or shown to the user.
struct Failure {
  FailureKind kind = FailureKind::other;
  std::string message;

  static Failure of(const std::exception& error);
  /// Throws an exception that of() converts back to this failure.
  [[noreturn]] void raise() const;
};
SHARDTRAIN_RECORD(Failure, kind, message)

}  // namespace shardtrain
