#include "orchestrator/dtrain/attempt.hpp"

#include <cmath>

#include "lib/base/text.hpp"
#include "lib/launch/run_queue.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {
namespace {

constexpr std::string_view script_prefix = "attempt-";

/// When the orchestrator is killed, only the job's shell is told. The worker gets three seconds before
/// SIGKILL, as it may be a program such as ssh or docker that must end something elsewhere.
constexpr const char* pass_on_signals = R"sh(shardtrain_stop() {
  trap '' INT TERM ERR; set +e
  kill -TERM -- -$$ || kill -TERM $!
  for _ in {1..60}; do kill -0 $! || break; sleep 0.05; done
  kill -KILL -- -$$ $! $$
} 2>/dev/null
trap shardtrain_stop INT TERM)sh";

std::string path_word(const fs::path& path) { return bash_word(fs::absolute(path).string()); }

/// A local job starts a moment before its script is written, and a file server may show that late.
std::string await_and_run(const WorkDir& hidden, const LaunchConfig& launch, const std::string& job,
                          const std::string& /*slot*/) {
  return std::format(R"sh(shardtrain_jobs={}
shardtrain_attempt="$shardtrain_jobs/{}{}.sh"
until [[ -e $shardtrain_attempt ]]; do
  ((SECONDS <= {:.0f})) || {{ echo "# $shardtrain_attempt has not appeared within launch.file_grace"; exit 1; }}
  sleep {}
  ls "$shardtrain_jobs" >/dev/null  # makes an NFS client look again
done
source "$shardtrain_attempt"
)sh",
                     path_word(attempt_script_file(hidden, "").parent_path()), script_prefix, job,
                     std::ceil(launch.file_grace), launch.is_local() ? "0.01" : "0.5");
}

std::string worker_command(const DtrainOptions& options, const AlignedFiles& data, int shard, int epoch) {
  const DtrainDir directory(options.work);
  Words words = options.worker;
  words.insert(words.end(), {"-c", options.config, "--input", data.input, "--refs", data.references});
  if (epoch > 0) words.insert(words.end(), {"--input_weights", directory.merged(epoch - 1)});
  words.insert(words.end(), {"--output", directory.weights(shard, epoch)});
  std::ranges::transform(words, words.begin(), bash_word);
  return join(words, " ");
}

}  // namespace

JobProgram attempt_program() { return {.commands = await_and_run, .has_children = true}; }

fs::path attempt_script_file(const WorkDir& hidden, const std::string& job) {
  return hidden.job_script(std::string(script_prefix) + job);
}

std::string attempt_script(const DtrainOptions& options, const AlignedFiles& data, int shard, int epoch,
                           const std::string& job) {
  const DtrainDir directory(options.work);
  const WorkDir hidden = WorkDir::planned(directory.hidden());
  const LaunchConfig& launch = options.launch;
  const std::string weights = path_word(directory.weights(shard, epoch));
  const std::string draft =
      path_word(hidden.reports() / std::format(".{}{}", job, PendingFile::temporary_suffix));

  const Words lines{
      "cd " + path_word(fs::current_path()), "rm -f " + weights, pass_on_signals,
      std::format(R"({}{}"${{shardtrain_command[@]}}" </dev/null 2>{} &)", launch.prefix,
                  launch.prefix.empty() ? "" : " ", path_word(directory.errors(shard, epoch))),
      "wait $! && status=0 || status=$?",
      std::format("bytes=$(stat -L -c %s {} 2>/dev/null || echo -1)", weights),
      R"(printf '{"status": %d, "bytes": %d}\n' "$status" "$bytes" >)" + draft,
      // A job that is requeued may succeed after it has failed, so success is the later notice.
      std::format("mv -f {} {}.$((status == 0 ? 2 : 1)).json", draft, path_word(hidden.reports() / job)),
      "exit $((status != 0))  # Grid Engine gives some statuses a meaning of its own"};
  return script_opening(hidden, launch, path_word(hidden.worker_log(job)),
                        worker_command(options, data, shard, epoch)) +
         join(lines, "\n") + "\n";
}

void end_earlier_attempts(const WorkDir& hidden) {
  const fs::path scripts = attempt_script_file(hidden, "").parent_path();
  for (const std::string& name : list_names(scripts)) {
    if (name.starts_with(script_prefix) && name.ends_with(".sh")) fs::remove(scripts / name);
  }
  const std::optional<RunQueue> queue =
      hidden.has_array_scripts() ? RunQueue::recorded_in(hidden) : std::nullopt;
  if (queue) queue->cancel_all([](const QueueEntry&) { return true; });
  hidden.remove_worker_scripts();
}

}  // namespace shardtrain
