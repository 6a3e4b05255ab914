#include "common/run/play_round.hpp"

namespace shardtrain {

Result play_trial(Run& run, Hands& hands) {
  const Result trial = hands.run({run.trial_task()}, run.next_round().reads_after(TaskKind::trial)).front();
  run.accept_trial(trial);
  return trial;
}

void play_round(Run& run, Hands& hands) {
  const Stopwatch clock;
  Round round = run.next_round();
  round.take_results(hands.run(round.training_tasks(), round.reads_after(TaskKind::train)));
  if (const auto request = round.merge_request()) hands.merge(*request);
  const std::vector<Result> validated =
      hands.run(round.validation_tasks(), round.reads_after(TaskKind::validate));
  run.commit(round.commit(validated, clock.seconds(), hands.take_retries()));
}

}  // namespace shardtrain
