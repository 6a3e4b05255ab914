#include "orchestrator/dtrain/shard_script.hpp"

#include "lib/base/text.hpp"
#include "lib/launch/job_script.hpp"
#include "orchestrator/dtrain/dtrain_dir.hpp"

namespace shardtrain {
namespace {

/// When the worker dies, only this shell gets a signal. The learner gets three seconds before SIGKILL,
/// because it may be a program such as ssh or docker that must stop a process elsewhere.
constexpr const char* pass_on_signals = R"sh(shardtrain_stop() {
  trap '' INT TERM ERR; set +e
  kill -TERM -- -$$ || kill -TERM $!
  for _ in {1..60}; do kill -0 $! || break; sleep 0.05; done
  kill -KILL -- -$$ $! $$
} 2>/dev/null
trap shardtrain_stop INT TERM)sh";

std::string path_word(const fs::path& path) { return bash_word(fs::absolute(path).string()); }

std::string learner_command(const DtrainOptions& options, const AlignedFiles& data, int shard, int epoch) {
  const DtrainDir directory(options.work);
  std::vector<std::string> words = options.worker;
  words.insert(words.end(), {"-c", options.config, "--input", data.input, "--refs", data.references});
  if (epoch > 0) words.insert(words.end(), {"--input_weights", directory.merged(epoch - 1)});
  words.insert(words.end(), {"--output", directory.weights(shard, epoch)});
  std::ranges::transform(words, words.begin(), bash_word);
  return join(words, " ");
}

}  // namespace

std::string shard_script(const DtrainOptions& options, const AlignedFiles& data, int shard, int epoch) {
  const DtrainDir directory(options.work);
  const LaunchConfig& launch = options.launch;
  const std::string weights = path_word(directory.weights(shard, epoch));
  const std::vector<std::string> lines{
      "cd " + path_word(fs::current_path()),
      "rm -f " + weights,
      pass_on_signals,
      std::format(R"({}{}"${{shardtrain_command[@]}}" </dev/null 2>{} {{shardtrain_size}}>&- &)",
                  launch.prefix, launch.prefix.empty() ? "" : " ", path_word(directory.errors(shard, epoch))),
      "wait $! || exit",
      std::format("stat -L -c %s {} 2>/dev/null >&$shardtrain_size || echo -1 >&$shardtrain_size", weights)};
  return script_opening(WorkDir::planned(directory.hidden()), launch, "{shardtrain_size}>&1 >&2",
                        learner_command(options, data, shard, epoch)) +
         join(lines, "\n") + "\n";
}

}  // namespace shardtrain
