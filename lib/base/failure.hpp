#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "lib/base/json.hpp"

namespace shardtrain {

enum class FailureKind : std::uint8_t {
  other,   ///< Worth a retry.
  glitch,  ///< The file server's fault, and likely to pass.
  // Another attempt would fail too:
  input,
  divergence,
  no_space,
};
NLOHMANN_JSON_SERIALIZE_ENUM(FailureKind, {{FailureKind::other, "other"},
                                           {FailureKind::glitch, "glitch"},
                                           {FailureKind::input, "input"},
                                           {FailureKind::divergence, "divergence"},
                                           {FailureKind::no_space, "no_space"}})

/// An exception, on its way to another process or to the user.
struct Failure {
  FailureKind kind = FailureKind::other;
  std::string message;

  static Failure of(const std::exception& error);
  /// Throws an exception that of() turns into this again.
  [[noreturn]] void raise() const;
};
SHARDTRAIN_RECORD(Failure, kind, message)

}  // namespace shardtrain
