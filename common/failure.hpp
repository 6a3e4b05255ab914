#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "common/json.hpp"

namespace shardtrain {

enum class FailureKind : std::uint8_t { input, divergence, other };
NLOHMANN_JSON_SERIALIZE_ENUM(FailureKind, {{FailureKind::other, "other"},
                                           {FailureKind::input, "input"},
                                           {FailureKind::divergence, "divergence"}})

/// An exception, on its way to another process.
struct Failure {
  FailureKind kind = FailureKind::other;  ///< Only `other` is worth another attempt.
  std::string message;

  static Failure of(const std::exception& error);
  [[noreturn]] void raise() const;
};
SHARDTRAIN_RECORD(Failure, kind, message)

}  // namespace shardtrain
