#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/error.hpp"
#include "lib/base/failure.hpp"
#include "lib/protocol/result.hpp"
#include "lib/protocol/task.hpp"

// What the orchestrator and its workers tell each other. A message is a whole state and not an event, so one
// that is missed or read twice does no harm.
namespace shardtrain {

struct Order {
  int64_t number = 0;                 ///< Rises with each order to a worker.
  std::optional<Task> task;           ///< Absent: leave.
  std::vector<SampleRange> upcoming;  ///< What the worker's likely next tasks read.
  bool is_recall = false;  ///< Without a task: drop the last one, which another has finished, and stay.
};
SHARDTRAIN_RECORD(Order, number, task, upcoming, is_recall)

struct WorkerStatus {
  std::string job;
  std::string host;
  int64_t order = 0;  ///< The last order taken; the fields below are about it.
  std::string task_id;
  int64_t samples_done = 0;
  int64_t activity = 0;    ///< See activity_count.
  bool has_saved = false;  ///< A partial result.
  std::optional<Result> result;
  std::optional<Failure> failure;
  std::optional<double> seconds_left;  ///< Until the job's time limit, where the worker knows that.
  std::string exit_reason;             ///< Why the worker leaves without an order to; empty while it stays.
};
SHARDTRAIN_RECORD(WorkerStatus, job, host, order, task_id, samples_done, activity, has_saved, result, failure,
                  seconds_left, exit_reason)

/// The author, among the reports, of a request that the holder of the claim in it end the run.
constexpr const char* cancel_author = "cancel";

/// Takes such a request.
inline void throw_if_cancelled(const Json& request, int64_t own_claim) {
  if (request.value("claim", int64_t{0}) == own_claim) throw Error("cancelled; {}", how_to_resume);
}

}  // namespace shardtrain
