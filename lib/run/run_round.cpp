#include "lib/run/run_round.hpp"

#include <algorithm>
#include <map>

#include "lib/base/log.hpp"
#include "lib/base/retry.hpp"
#include "lib/weights/packed_file.hpp"

namespace shardtrain {
namespace {

void show_printed(const Result& result) {
  if (!result.printed.empty()) log_info(result.printed);
}

/// The results that a round has so far, by task id.
class Results {
 public:
  /// Starts with the intact results that an earlier process has left.
  Results(const Run& run, Executor& executor) : run_(&run), executor_(&executor) {
    for (const Result& result : run.stored_results()) {
      if (!known_.contains(result.task_id) && !executor.has_begun(result.task_id) && is_intact(result))
        known_[result.task_id] = result;
    }
  }

  /// Runs the tasks that lack a result, and returns the results of all tasks.
  std::vector<Result> complete(const std::vector<Task>& tasks, std::vector<SampleRange> later) {
    std::vector<Task> missing;
    std::ranges::copy_if(tasks, std::back_inserter(missing),
                         [&](const Task& task) { return !known_.contains(task.id()); });
    for (const Result& result : executor_->run(missing, std::move(later))) known_[result.task_id] = result;
    std::vector<Result> results(tasks.size());
    std::ranges::transform(tasks, results.begin(), [&](const Task& task) { return known_.at(task.id()); });
    return results;
  }

  [[nodiscard]] bool empty() const { return known_.empty(); }

  bool drop_damaged() {
    return std::erase_if(known_, [&](const auto& entry) { return !is_intact(entry.second); }) > 0;
  }

 private:
  [[nodiscard]] bool is_intact(const Result& result) const {
    std::vector<std::string> files = result.training().shard_states;
    files.insert(files.end(), {result.weights, result.training().outer_state});
    std::optional<std::string> damage;
    try {
      damage = find_damage(run_->work(), files, /*grace=*/0);
      if (!damage && !result.weights.empty()) {
        const PackedFile file(run_->work() / result.weights);
        std::ranges::for_each(file.bases(), open_version);
      }
    } catch (const InputError& error) {
      damage = error.what();
    } catch (const std::system_error& error) {
      damage = error.what();  // Rerunning a task deletes nothing, so a suspicion is enough.
    }
    if (damage) log_warning(*damage + "; its task is done again");
    return !damage;
  }

  const Run* run_;
  Executor* executor_;
  std::map<std::string, Result> known_;
};

/// Runs the next round, with as many attempts as damaged files make necessary.
class RoundRunner {
 public:
  RoundRunner(Run& run, Executor& executor) : run_(&run), executor_(&executor), results_(run, executor) {}

  void attempt() {
    merged_.clear();
    Round round = run_->next_round();
    if (const auto request = round.merge_request(); request && results_.empty())
      executor_->expect_merge(*request);
    const std::vector<Result> trained =
        results_.complete(round.training_tasks(), round.reads_after(TaskKind::train));
    run_->show_warnings(trained);
    std::ranges::for_each(round.accept_results(trained), log_warning);
    if (const auto request = round.merge_request()) round.accept_merge(executor_->merge(*request));
    merged_ = round.merged_files();
    const std::vector<Task> validation = round.validation_tasks();
    early_end_.reset();
    executor_->expect_tasks({});
    if (!validation.empty()) look_ahead(round);
    const std::vector<Result> validated = executor_->run(validation, round.reads_after(TaskKind::validate));
    std::vector<Result> ended;
    if (const std::optional<Task> task = round.epoch_end_task(validated)) {
      ended = executor_->run({*task}, round.reads_after(TaskKind::validate));
      merged_.push_back(ended.front().weights);
      if (confirms_early_end(ended.front())) ended.front().weights = early_end_.value().weights;
      round.accept_epoch_end(ended.front());
    }
    run_->commit(round.commit(validated, clock_.seconds(), executor_->take_retries()));
    run_->show_warnings(ended);
    std::ranges::for_each(ended, show_printed);
  }

  /// Looks for damage, oldest files first, and returns whether it found any that another attempt can repair.
  bool repair() {
    if (run_->recover()) {
      results_ = Results(*run_, *executor_);
      return true;
    }
    if (results_.drop_damaged()) return true;
    const std::optional<std::string> damage = find_damage(run_->work(), merged_, /*grace=*/0);
    if (damage) log_warning(*damage + "; merging again");
    return damage.has_value();
  }

 private:
  /// Lets workers begin the next round during validation. A script's next round starts from the state that
  /// its epoch's end leaves, so one worker runs that code early.
  void look_ahead(const Round& round) {
    if (!round.likely_successor()) return;
    if (run_->setup().config.script() == nullptr) return expect_successor_of(round);
    const std::optional<Task> end = round.early_epoch_end_task();
    if (!end || !run_->are_epoch_ends_alike()) return;
    executor_->expect_tasks({.tasks = {*end},
                             .later = round.reads_after(TaskKind::validate),
                             .on_result = [this, guess = round](const Result& result) mutable {
                               guess.accept_epoch_end(early_end_.emplace(result));
                               expect_successor_of(guess);
                             }});
  }

  void expect_successor_of(const Round& round) {
    const std::optional<Round> next = round.likely_successor();
    if (!next) return;
    std::vector<Task> tasks = next->training_tasks();
    for (Task& task : tasks) {
      if (task.context) task.context->is_ahead = true;
    }
    executor_->expect_tasks({std::move(tasks), next->reads_after(TaskKind::train)});
  }

  /// Returns whether the main worker has left the same state, so that what was begun ahead counts.
  bool confirms_early_end(const Result& ended) {
    const WorkDir& work = run_->work();
    if (!early_end_ || find_damage(work, {early_end_->weights}, /*grace=*/0)) return false;
    const auto hash_of = [&](const Result& end) {
      return retry_transient_io([&] { return PackedFile(work / end.weights).id().header_hash; });
    };
    if (hash_of(*early_end_) == hash_of(ended)) return true;
    log_info("the main worker changes tracked state at an epoch's end, so workers now wait for that");
    run_->note_unlike_epoch_ends();
    return false;
  }

  Run* run_;
  Executor* executor_;
  Stopwatch clock_;
  std::optional<Result> early_end_;
  Results results_;
  std::vector<std::string> merged_;
};

}  // namespace

TrialResult run_trial(Run& run, Executor& executor) {
  const Result result =
      executor.run({run.trial_task()}, run.next_round().reads_after(TaskKind::trial)).front();
  show_printed(result);
  run.show_warnings({result});
  run.accept_trial(result);
  return result.trial();
}

void run_round(Run& run, Executor& executor) {
  constexpr int most_repairs = 5;
  RoundRunner runner(run, executor);
  for (int repairs = 0;; ++repairs) {
    try {
      return runner.attempt();
    } catch (const Error&) {
      // Every reader verifies its file, so damage first shows as a reader's failure.
      if (repairs == most_repairs || !run.claim().is_held() || !runner.repair()) throw;
    }
  }
}

void finish_script(Run& run, Executor& executor) {
  if (run.setup().config.script() != nullptr && run.is_finished())
    show_printed(executor.run({run.finish_task()}, {}).front());
}

}  // namespace shardtrain
