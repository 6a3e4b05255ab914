#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/task.hpp"

// What the orchestrator and its workers tell each other. A message is a whole state and not an event, so one
// that is missed or read twice does no harm.
namespace shardtrain {

struct Order {
  int64_t number = 0;             ///< Rises with each order to a worker.
  std::optional<Task> task;       ///< Absent: leave.
  std::vector<Stretch> upcoming;  ///< What the worker's likely next tasks read.
};
SHARDTRAIN_RECORD(Order, number, task, upcoming)

enum class FailureKind : std::uint8_t { input, divergence, other };
NLOHMANN_JSON_SERIALIZE_ENUM(FailureKind, {{FailureKind::other, "other"},
                                           {FailureKind::input, "input"},
                                           {FailureKind::divergence, "divergence"}})

struct Failure {
  FailureKind kind = FailureKind::other;  ///< Only `other` is worth another attempt.
  std::string message;
};
SHARDTRAIN_RECORD(Failure, kind, message)

struct Report {
  std::string job;
  std::string host;
  int64_t order = 0;  ///< The last order taken; the fields below are about it.
  std::string task_id;
  int64_t samples_done = 0;
  std::optional<Result> result;
  std::optional<Failure> failure;
};
SHARDTRAIN_RECORD(Report, job, host, order, task_id, samples_done, result, failure)

}  // namespace shardtrain
