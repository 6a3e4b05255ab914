#include <numeric>

#include "lib/plan/sample_order.hpp"
#include "lib/run/round.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

std::vector<int64_t> samples_of(const Setup& setup, const std::vector<Task>& tasks) {
  std::vector<int64_t> all;
  for (const Task& task : tasks) {
    std::ranges::copy(SampleOrder(setup, task.samples.stream).samples(task.samples.positions),
                      std::back_inserter(all));
  }
  return all;
}

bool is_each_once(std::vector<int64_t> samples, int64_t count) {
  std::vector<int64_t> expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(samples);
  return samples == expected;
}

TEST_CASE("a fraction and the training samples are all the stored samples, each once") {
  check_property([] {
    Setup setup = any_setup(/*most_files=*/6, /*most_samples=*/500);
    const int64_t stored = setup.train.samples();
    RC_PRE(stored > 1);
    setup.valid = setup.train;
    setup.train.holdout = {any_from(1, stored - 1), any_from(0, 1000), /*takes_drawn=*/false};
    setup.valid.holdout = {setup.train.holdout->drawn, setup.train.holdout->seed, /*takes_drawn=*/true};
    setup.config.merge.every.reset();

    const Round round(setup, "setup", {}, /*claim=*/1);
    std::vector<int64_t> used;
    for (const int64_t sample : samples_of(setup, round.training_tasks()))
      used.push_back(setup.train.stored_number(sample));
    for (const int64_t sample : samples_of(setup, round.validation_tasks()))
      used.push_back(setup.valid.stored_number(sample));
    RC_ASSERT(is_each_once(used, stored));
  });
}

TEST_CASE("a fraction of very many chunks is drawn in runs, from all over the data") {
  check_property([] {
    const int64_t chunk = any_from(2, 5);
    const int64_t stored = any_from(10'000, 20'000);
    DataIndex train = setup_with({{stored, chunk}}).train;
    DataIndex valid = train;
    const int64_t drawn = any_from(256 * chunk, stored - 1);
    train.holdout = {drawn, any_from(0, 1000), /*takes_drawn=*/false, choose_holdout_runs(drawn, chunk)};
    valid.holdout = {drawn, train.holdout->seed, /*takes_drawn=*/true, train.holdout->runs};

    std::vector<int64_t> used;
    bool counts_agree = true;
    for (const DataIndex* index : {&valid, &train}) {
      for (int64_t sample = 0, count = index->samples(); sample < count; ++sample)
        counts_agree &= index->samples_before(used.emplace_back(index->stored_number(sample))) == sample;
    }
    RC_ASSERT(counts_agree);
    RC_ASSERT(is_each_once(used, stored));
    int64_t runs = 1;
    for (int64_t i = 1, count = valid.samples(); i < count; ++i) runs += used[i] == used[i - 1] + 1 ? 0 : 1;
    RC_ASSERT(runs <= valid.samples() / chunk);
    RC_ASSERT(std::abs(valid.samples_before(stored / 2) - valid.samples() / 2) < stored / 20);
  });
}

TEST_CASE("the tasks of an epoch train and validate every sample exactly once") {
  check_property([] {
    Setup setup = any_setup(/*most_files=*/12, /*most_samples=*/2000);
    setup.valid = any_setup(3, 100).train;
    Commit commit;
    for (int epoch = 0; epoch < 2; ++epoch) {
      std::vector<int64_t> trained;
      std::vector<int64_t> validated;
      while (commit.position.epoch == epoch) {
        const Round round(setup, "setup", commit, /*claim=*/1);
        std::ranges::copy(samples_of(setup, round.training_tasks()), std::back_inserter(trained));
        std::ranges::copy(samples_of(setup, round.validation_tasks()), std::back_inserter(validated));
        commit = round.commit({}, 0, 0);
        // A resumed run may change these at any round.
        setup.config.train.shards = static_cast<int>(any_from(1, 40));
        if (any_from(0, 9) == 0) setup.config.merge.every = any_from(1, 50);
      }
      RC_ASSERT(is_each_once(trained, setup.train.samples()));
      RC_ASSERT(is_each_once(validated, setup.valid.samples()));
    }
  });
}

TEST_CASE("epochs of fixed length use each sample as often as any other, to within one") {
  check_property([] {
    Setup setup = any_setup(/*most_files=*/3, /*most_samples=*/200);
    setup.config.train.steps_per_epoch = any_from(1, 9);
    std::vector<int64_t> uses(setup.train.samples());
    for (Commit commit; commit.position.epoch < 4;) {
      const Round round(setup, "setup", commit, /*claim=*/1);
      for (const int64_t sample : samples_of(setup, round.training_tasks())) ++uses.at(sample);
      commit = round.commit({}, 0, 0);
      RC_ASSERT(std::ranges::max(uses) - std::ranges::min(uses) <= 1);
    }
    RC_ASSERT(std::reduce(uses.begin(), uses.end()) == 4 * setup.samples_per_epoch());
  });
}

TEST_CASE("the sample at a position does not depend on where a task starts") {
  check_property([] {
    const Setup setup = any_setup(4, 500);
    const Stream stream{.shards = setup.config.train.shards};
    const int64_t first = any_from(0, stream.size(setup) - 1);
    const int64_t last = any_from(first, stream.size(setup));
    const std::vector<int64_t> whole = SampleOrder(setup, stream).samples({0, stream.size(setup)});
    RC_ASSERT(SampleOrder(setup, stream).samples({first, last}) ==
              std::vector(whole.begin() + first, whole.begin() + last));
  });
}

TEST_CASE("each batch of a file sorted by class mixes the classes") {
  Setup setup = setup_with({{60'000, 100}});
  setup.config.data.buffer_samples = 3000;
  const Stream stream{.shards = 8, .shard = 5};
  const SampleOrder order(setup, stream);
  for (int64_t first = 0; first < stream.size(setup); first += 100) {
    std::set<int64_t> classes;
    for (const int64_t sample : order.samples({first, first + 100})) classes.insert(sample / 6000);
    CHECK(classes.size() >= 9);
  }
}

TEST_CASE("the order is part of the format: a resumed run depends on it") {
  const Setup setup = setup_with({{1000, 10}, {77}});
  CHECK(Json(SampleOrder(setup, {.epoch = 1, .shards = 3, .shard = 2}).samples({0, 6})).dump() ==
        "[194,622,880,793,169,740]");
}

}  // namespace
}  // namespace shardtrain
