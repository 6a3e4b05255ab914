#include "orchestrator/dtrain/command.hpp"

#include <algorithm>
#include <iostream>

#include "lib/base/error.hpp"
#include "lib/base/host.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"
#include "lib/launch/child_launcher.hpp"
#include "lib/launch/run_queue.hpp"
#include "lib/run/commit.hpp"
#include "orchestrator/dtrain/resume.hpp"
#include "orchestrator/dtrain/shard_script.hpp"
#include "orchestrator/dtrain/shard_trainer.hpp"

namespace shardtrain {
namespace {

std::string describe_plan(const DtrainOptions& options, const Corpus& corpus) {
  const char* kind = corpus.is_ready_made ? "ready-made shard"
                     : options.reshard    ? "reshuffled shard"
                     : options.randomize  ? "shuffled shard"
                                          : "shard";
  return std::format("data   {} in {}\npool   up to {}, {}\nmerge  {}", counted(corpus.text.lines, "line"),
                     counted(corpus.shards, kind),
                     counted(most_workers(options.launch, corpus.shards), "worker"), options.launch.launcher,
                     options.selection.describe());
}

/// Returns the first job array to submit. Throws an InputError for arguments that cannot be passed on.
PreparedJob first_array(const DtrainOptions& options, int size) {
  const RunQueue queue(WorkDir::planned(DtrainDir(options.work).hidden()), pool_launch(options.launch));
  return queue.prepare_workers("ARRAY", std::min(size, usual_largest_array));
}

void print_dry_run(const DtrainOptions& options, const Corpus& corpus) {
  const int epoch = plan_start(options, corpus).record.epochs_merged;
  std::cout << describe_plan(options, corpus) << "\n";
  if (options.launch.is_batch()) {
    const PreparedJob array = first_array(options, most_workers(options.launch, corpus.shards));
    std::cout << std::format("\n# Given to {}\n{}", shell_command(array.command.words), array.script);
  }
  std::cout << "\n# The script of shard 0\n"
            << shard_script(options, shard_files(options, corpus, 0, epoch), 0, epoch);
}

void train_epoch(DtrainRun& run, ShardTrainer& trainer) {
  const Stopwatch age;
  const int epoch = run.epoch();
  run.begin_epoch();
  // The weights are checked again before the merge, because an abandoned job may have overwritten them.
  for (int passes = 0;; ++passes) {
    const std::vector<int> untrained = run.untrained_shards();
    if (untrained.empty()) break;
    if (passes > run.options().launch.retries)
      throw Error("something else writes to {}", run.directory().weights(untrained.front(), epoch).string());
    trainer.train(untrained);
  }
  const SparseSummary summary = run.merge();
  log_info(std::format("epoch {}/{}: {} of {} in {}, {}", epoch + 1, run.options().epochs,
                       with_commas(summary.kept), counted(summary.features, "feature"),
                       run.directory().merged(epoch).string(), describe_seconds(age.seconds())));
}

void train_epochs(DtrainRun& run) {
  if (run.epoch() > 0) log_info(std::format("resuming after epoch {}", run.epoch()));
  ShardTrainer trainer(run);
  while (!run.is_finished()) train_epoch(run, trainer);
  trainer.shut_down();
}

}  // namespace

bool is_dtrain_command(const Arguments& arguments) {
  return std::ranges::any_of(arguments, [](const std::string& word) {
    const std::string name = word.substr(0, word.find('='));
    if (name.starts_with("--")) return name == "--input" || name == "--references";
    // -i may share a word with short switches, as in -zi.
    const std::size_t letter = word.find_first_not_of("zyq", 1);
    return word.starts_with('-') && letter != std::string::npos && (word[letter] == 'i' || word == "-r");
  });
}

void dtrain_command(const Arguments& arguments) {
  const std::optional<DtrainOptions> options = read_dtrain_options(arguments);
  if (!options) return;
  if (options->launch.is_batch()) {
    first_array(*options, 1);
  } else if (!options->is_dry_run) {
    ChildLauncher::require_allocation(options->launch);
  }
  catch_interrupts();
  const Corpus corpus = retry_transient_io([&] { return survey_corpus(*options); });
  if (options->is_dry_run) return print_dry_run(*options, corpus);

  DtrainRun run(*options, corpus);
  log_info(describe_plan(*options, corpus));
  try {
    if (!run.is_finished()) train_epochs(run);
  } catch (const std::exception& error) {
    store_failure(run.hidden(), run.claim().number(), error);
    throw;
  }
  log_info(std::format("finished after {}: {}", counted(run.epoch(), "epoch"),
                       run.directory().merged(run.epoch() - 1).string()));
}

}  // namespace shardtrain
