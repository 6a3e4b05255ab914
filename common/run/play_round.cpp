#include "common/run/play_round.hpp"

#include <algorithm>
#include <map>

namespace shardtrain {
namespace {

/// The results that a round has so far, by task id.
class Results {
 public:
  /// Starts with those that an earlier process has left.
  Results(const Run& run, Hands& hands) : run_(&run), hands_(&hands) {
    for (const Result& result : run.stored_results()) {
      if (!known_.contains(result.task_id) && is_intact(result)) known_[result.task_id] = result;
    }
  }

  /// Has the tasks done that lack a result.
  std::vector<Result> complete(const std::vector<Task>& tasks, std::vector<Stretch> later) {
    std::vector<Task> missing;
    std::ranges::copy_if(tasks, std::back_inserter(missing),
                         [&](const Task& task) { return !known_.contains(task.id()); });
    for (const Result& result : hands_->run(missing, std::move(later))) known_[result.task_id] = result;
    std::vector<Result> results(tasks.size());
    std::ranges::transform(tasks, results.begin(), [&](const Task& task) { return known_.at(task.id()); });
    return results;
  }

  bool drop_damaged() {
    return std::erase_if(known_, [&](const auto& entry) { return !is_intact(entry.second); }) > 0;
  }

 private:
  [[nodiscard]] bool is_intact(const Result& result) const {
    std::vector<std::string> files = result.shard_states;
    files.insert(files.end(), {result.weights, result.outer_state});
    const std::optional<std::string> damage = find_damage(run_->work(), files);
    if (damage) hands_->warn(*damage + "; its task is done again");
    return !damage;
  }

  const Run* run_;
  Hands* hands_;
  std::map<std::string, Result> known_;
};

}  // namespace

Result play_trial(Run& run, Hands& hands) {
  const Result trial = hands.run({run.trial_task()}, run.next_round().reads_after(TaskKind::trial)).front();
  for (const std::string& warning : trial.warnings) hands.warn(warning);
  run.accept_trial(trial);
  return trial;
}

void play_round(Run& run, Hands& hands) {
  constexpr int most_repairs = 5;
  const Stopwatch clock;
  std::optional<Results> results(std::in_place, run, hands);
  for (int repairs = 0;; ++repairs) {
    std::vector<std::string> merged;
    try {
      Round round = run.next_round();
      for (const std::string& warning :
           round.take_results(results->complete(round.training_tasks(), round.reads_after(TaskKind::train))))
        hands.warn(warning);
      if (const auto request = round.merge_request()) round.take_merge(hands.merge(*request));
      merged = round.merged_files();
      const std::vector<Result> validated =
          hands.run(round.validation_tasks(), round.reads_after(TaskKind::validate));
      return run.commit(round.commit(validated, clock.seconds(), hands.take_retries()));
    } catch (const Error&) {
      // Whoever reads a file checks it, so damage first shows as some reader's failure.
      if (repairs == most_repairs || !run.claim().is_held()) throw;
      if (run.recover()) {
        for (const std::string& warning : run.take_warnings()) hands.warn(warning);
        results.emplace(run, hands);
      } else if (!results->drop_damaged()) {
        const std::optional<std::string> damage = find_damage(run.work(), merged);
        if (!damage) throw;
        hands.warn(*damage + "; merging again");
      }
    }
  }
}

}  // namespace shardtrain
