#include <highfive/highfive.hpp>

#include "lib/loader/feed.hpp"
#include "lib/run/round.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

/// Writes the setup's files. Sample n has the input (n, n, n) and the target -n.
void write_files(Setup& setup, const TemporaryDirectory& directory) {
  for (IndexedFile& file : setup.train.files) {
    file.path = directory / std::format("{}.h5", file.first_sample);
    std::vector<std::array<float, 3>> inputs;
    std::vector<float> targets;
    for (int64_t row = 0; row < file.samples; ++row) {
      const auto number = static_cast<float>(file.first_sample + row);
      inputs.push_back({number, number, number});
      targets.push_back(-number);
    }
    HighFive::DataSetCreateProps storage;
    if (file.chunk_samples > 1) {
      storage.add(HighFive::Chunking(file.chunk_samples, 2));
      storage.add(HighFive::Deflate(1));
    }
    HighFive::File hdf5(file.path, HighFive::File::Truncate);
    hdf5.createDataSet("x", inputs, storage);
    hdf5.createDataSet("y", targets);
  }
}

/// The numbers of the samples that the feed gives for a task, or -1 where input and target do not match.
std::vector<int64_t> consume(Feed& feed, const SampleRange& task, const std::vector<SampleRange>& upcoming,
                             int64_t batch_size) {
  std::vector<int64_t> numbers;
  feed.begin(task, upcoming);
  for (int64_t left = task.positions.size(); left > 0; left -= batch_size) {
    const int64_t count = std::min(left, batch_size);
    const std::vector<std::byte*> columns = feed.next(count);
    const auto* inputs = reinterpret_cast<const float*>(columns[0]);
    const auto* targets = reinterpret_cast<const float*>(columns[1]);
    for (int64_t i = 0; i < count; ++i) {
      const bool matches = inputs[3 * i] == -targets[i] && inputs[3 * i + 2] == -targets[i];
      numbers.push_back(matches ? static_cast<int64_t>(inputs[3 * i]) : -1);
    }
  }
  feed.end();
  return numbers;
}

TEST_CASE("real files give the planned samples, whatever the prefetch depth and however wrong the hints") {
  check_property([] {
    const TemporaryDirectory directory;
    Setup setup = any_setup(/*most_files=*/20, /*most_samples=*/200);
    write_files(setup, directory);
    Feed feed(setup);
    for (Commit commit; commit.position.epoch < 2;) {
      const Round round(setup, "setup", commit, /*claim=*/1);
      const std::vector<SampleRange> later = round.reads_after(TaskKind::train);
      for (const Task& task : round.training_tasks()) {
        if (any_from(0, 3) == 0) continue;  // another worker takes it
        const std::vector upcoming(later.begin(),
                                   later.begin() + any_from(0, std::min<int64_t>(std::ssize(later), 3)));
        RC_ASSERT(consume(feed, task.samples, upcoming, setup.config.train.batch_size) ==
                  SampleOrder(setup, task.samples.stream).samples(task.samples.positions));
      }
      commit = round.commit({}, 0, 0);
    }
  });
}

TEST_CASE("a task of more buffers than are planned at once") {
  const TemporaryDirectory directory;
  Setup setup = setup_with({{2000}});
  setup.config.data.buffer_samples = 2;
  write_files(setup, directory);
  Feed feed(setup);
  CHECK(consume(feed, {{}, {0, 2000}}, {}, 7) == SampleOrder(setup, {}).samples({0, 2000}));
}

TEST_CASE("a file that has changed since it was indexed is refused") {
  const TemporaryDirectory directory;
  Setup setup = setup_with({{10}});
  write_files(setup, directory);
  setup.train.files.front().samples = 9;
  CHECK_THROWS_WITH_AS(SampleReader(setup, Split::train).read({0}), doctest::Contains("has changed"),
                       InputError);
}

}  // namespace
}  // namespace shardtrain
