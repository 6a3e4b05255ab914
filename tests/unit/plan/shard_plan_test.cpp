#include "lib/plan/shard_plan.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

std::vector<Range> deal(const Setup& setup, int epoch, int shards, int shard) {
  return deal_blocks(setup.train, setup.config.data, setup.config.train.seed, epoch, shards, shard);
}

std::vector<Range> sorted(std::vector<Range> runs) {
  std::ranges::sort(runs);
  return runs;
}

TEST_CASE("even parts tile the whole, the larger ones first") {
  CHECK(even_part(10, 4, 1) == Range{3, 6});
  CHECK(even_part(10, 4, 2) == Range{6, 8});
  check_property([] {
    const int64_t total = any_from(1, 500);
    const int64_t parts = any_from(1, total);
    const int64_t position = any_from(0, total - 1);
    const Range part = even_part_holding(total, parts, position);
    RC_ASSERT(part.contains(position));
    RC_ASSERT(part.size() == total / parts || part.size() == total / parts + 1);
  });
}

TEST_CASE("the last batch is short, but not a single sample") {
  CHECK(Batches(10, 4).count() == 3);
  CHECK(Batches(10, 4).size(2) == 2);
  CHECK(Batches(9, 4).count() == 2);
  CHECK(Batches(9, 4).size(1) == 5);
  CHECK(Batches(1, 4).size(0) == 1);
  CHECK(Batches(3, 1).count() == 3);
  CHECK(Batches(0, 4).count() == 0);
}

TEST_CASE("shards change each epoch, unless told not to") {
  Setup setup = setup_with({{5000}});
  CHECK(sorted(deal(setup, 0, 4, 1)) != sorted(deal(setup, 1, 4, 1)));

  setup.config.data.reshard = false;
  CHECK(sorted(deal(setup, 0, 4, 1)) == sorted(deal(setup, 1, 4, 1)));
  CHECK(deal(setup, 0, 4, 1) != deal(setup, 1, 4, 1));

  setup.config.data.shuffle = false;
  CHECK(deal(setup, 3, 4, 1) == std::vector<Range>{{1250, 2500}});
}

TEST_CASE("blocks start and end with chunks, except where a shard does") {
  const Setup setup = setup_with({{70'010, 100}, {50'000, 70}});
  const auto is_chunk_border = [](int64_t sample) {
    return sample < 70'010 ? sample % 100 == 0 : (sample - 70'010) % 70 == 0 || sample == 120'010;
  };
  const std::vector<Range> runs = deal(setup, 0, 3, 1);
  REQUIRE(runs.size() > 100);
  for (const Range& run : std::span(runs).subspan(1, runs.size() - 2)) {
    CHECK(is_chunk_border(run.first));
    CHECK(is_chunk_border(run.last));
  }
}

TEST_CASE("every shard draws evenly from all parts of the data, even of a single chunk") {
  check_property([] {
    constexpr int64_t samples = 40'000;
    constexpr int64_t classes = 4;
    Setup setup = setup_with({{samples, *rc::gen::element<int64_t>(1, 64, 2500, samples)}});
    setup.config.train.seed = any_from(0, 1000);
    const auto shards = static_cast<int>(any_from(1, 16));
    std::vector<int64_t> counts(classes);
    for (const Range& run : deal(setup, 0, shards, static_cast<int>(any_from(0, shards - 1)))) {
      for (int64_t sample = run.first; sample < run.last; ++sample) ++counts[sample * classes / samples];
    }
    RC_ASSERT(std::ranges::min(counts) > samples / shards / classes / 2);
  });
}

TEST_CASE("the automatic buffer depends on the data alone") {
  const auto automatic = [](const Setup& setup) { return buffer_samples(setup.train, setup.config.data); };
  CHECK(automatic(setup_with({{1000}})) == 1000);
  CHECK(automatic(setup_with({{1'000'000}}, 1023)) == 65'536);
  CHECK(automatic(setup_with({{1'000'000, 10'000}}, 1023)) == 160'000);
  CHECK(automatic(setup_with({{1000}}, 12 << 20)) == 42);  // CosmoFlow's 48 MiB
}

TEST_CASE("the plan of a trillion samples stays small") {
  const std::vector<Range> runs = deal(setup_with({{1'000'000'000'000}}), 0, 1000, 999);
  CHECK(runs.size() < 2000);
}

}  // namespace
}  // namespace shardtrain
