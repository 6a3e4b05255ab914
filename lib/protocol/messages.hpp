#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/error.hpp"
#include "lib/base/failure.hpp"
#include "lib/protocol/result.hpp"
#include "lib/protocol/task.hpp"

// The orchestrator and its workers exchange these messages. Each holds a whole state and not an event, so a
// message that is missed or read twice does no harm.
namespace shardtrain {

struct Order {
  int64_t number = 0;                 ///< The number rises with each order to a worker.
  std::optional<Task> task;           ///< Without a task, the worker exits, unless this is a recall.
  std::vector<SampleRange> upcoming;  ///< The worker's next tasks will probably read these ranges.
  bool is_recall = false;  ///< The worker drops its last task, which is no longer needed, and stays.
};
SHARDTRAIN_RECORD(Order, number, task, upcoming, is_recall)

struct WorkerStatus {
  std::string job;
  std::string host;
  int64_t order = 0;  ///< The fields below describe this order, the last that the worker has accepted.
  std::string task_id;
  int64_t samples_done = 0;
  int64_t activity = 0;    ///< This is the worker's activity_count.
  bool has_saved = false;  ///< The worker has saved a partial result.
  std::optional<Result> result;
  std::optional<Failure> failure;
  std::optional<double> seconds_left;  ///< This is the time until the job's limit, if the worker knows it.
  std::string exit_reason;             ///< The text says why the worker exits unasked. It is empty otherwise.
};
SHARDTRAIN_RECORD(WorkerStatus, job, host, order, task_id, samples_done, activity, has_saved, result, failure,
                  seconds_left, exit_reason)

/// A request to cancel the run has this author in the workers' mailbox, and names the claim to end.
constexpr const char* cancel_author = "cancel";

/// Throws an Error if the cancel request names `own_claim`.
inline void throw_if_cancelled(const Json& request, int64_t own_claim) {
  if (request.value("claim", int64_t{0}) == own_claim) throw Error("cancelled; {}", how_to_resume);
}

}  // namespace shardtrain
