// Gives a work directory the history of 10,000 rounds of 1,000 shards on as many workers, on a made-up clock.
#include <random>

#include "lib/base/program.hpp"
#include "lib/report/history/job_timer.hpp"
#include "lib/report/history/measure.hpp"

namespace shardtrain {
namespace {

constexpr int shards = 1000;
constexpr int rounds = 10'000;

void write_large_history(const Arguments& arguments) {
  const WorkDir work = WorkDir::open(arguments.at(0));
  Commit commit = last_readable_commit(work).value();
  const Setup setup = read_setup(work, commit.setup);
  History history;
  history.add(Start{.host = "login"});
  double now = 0;
  JobTimer timer(history, [&] { return now; });
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): the same picture every time
  std::uniform_real_distribution<double> chance;

  std::vector<Result> results(shards);
  for (int shard = 0; shard < shards; ++shard) {
    results[shard].tally = {.samples = 640, .seconds = 6, .data_wait_seconds = shard < 100 ? 3 : 0.1};
    results[shard].host = std::format("node{:03}.cluster.example", shard / 4);
    results[shard].device = std::format("GPU {}", shard % 4);
    timer.observe(std::to_string(shard), Activity::queued);
  }
  for (int round = 1; round <= rounds; ++round) {
    const int started = std::min(shards, 50 + round / 2);
    for (int shard = 0; shard < started; ++shard) timer.observe(std::to_string(shard), Activity::working);
    now += 6;
    for (int shard = 0; shard < started; ++shard)
      timer.finish_task(std::to_string(shard), TaskKind::train, results[shard]);
    now += 2;
    history.add(LostAttempt{now, std::format("training of shard 7 in round {}", round), results[7].host,
                            "its job was preempted"});

    const double loss = 0.02 + 20.0 / (10 + round);
    commit.round = round;
    commit.position = {.epoch = round};
    commit.last_round = {.samples = 1, .loss = loss, .seconds = 6};
    commit.epoch.validation.scores.at(0).loss = 1.2 * loss * commit.epoch.validation.scores.at(0).loss_weight;
    for (int shard = 0; shard < shards; ++shard)
      commit.shard_losses[shard] = loss * (0.7 + 0.6 * chance(engine));
    end_curves_with(setup, commit, history);
  }
  timer.leave_all();
  timer.catch_up();
  write_text(work.history(), encode_history(history));

  Commit last = last_readable_commit(work).value();
  last.position.epoch = rounds;
  last.round = rounds;
  last.last_round = commit.last_round;
  write_text(work.commit(rounds), seal(last));
}

}  // namespace
}  // namespace shardtrain

int main(int argc, char** argv) {
  return shardtrain::run_program("large-run", argc, argv, shardtrain::write_large_history);
}
