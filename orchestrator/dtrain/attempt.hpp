#pragma once

#include "lib/launch/job_script.hpp"
#include "orchestrator/dtrain/corpus.hpp"

// A job makes one attempt at one shard. A launcher's jobs all run one script, so each finds what to do in a
// script of its own, named after it. That one runs the worker and posts an AttemptReport.
namespace shardtrain {

struct AttemptReport {
  int status = 0;      ///< The worker's, as a shell has it.
  int64_t bytes = -1;  ///< Of its weights as its own host sees them; -1 if there are none.
};
SHARDTRAIN_RECORD(AttemptReport, status, bytes)

JobProgram attempt_program();
fs::path attempt_script_file(const WorkDir& hidden, const std::string& job);
std::string attempt_script(const DtrainOptions& options, const AlignedFiles& data, int shard, int epoch,
                           const std::string& job);

/// Withdraws the attempts of an orchestrator that was killed and cancels their jobs, which would write to the
/// same files as new ones. Throws if the scheduler cannot be reached.
void end_earlier_attempts(const WorkDir& hidden);

}  // namespace shardtrain
