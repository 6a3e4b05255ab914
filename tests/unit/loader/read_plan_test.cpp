#include "lib/loader/read_plan.hpp"
#include "tests/unit/support/support.hpp"

namespace shardtrain {
namespace {

using Plan = Prefetcher::Plan;

Setup with_buffers_of_100() {
  Setup setup = setup_with({{2000}});
  setup.config.data.buffer_samples = 100;
  return setup;
}

SampleRange range(int64_t first, int64_t last, int epoch = 0) {
  return {{.epoch = epoch, .shards = 2}, {first, last}};
}

Plan plan_reads(const Setup& setup, const SampleRange& task, const std::vector<SampleRange>& upcoming,
                const Plan& known) {
  return ReadPlanner(setup).plan(task, upcoming, known);
}

std::vector<SampleRange> ranges(const Plan& plan) {
  std::vector<SampleRange> all;
  all.reserve(plan.pieces.size());
  for (const Prefetcher::Piece& piece : plan.pieces) all.push_back(piece.range);
  return all;
}

TEST_CASE("a worker that keeps its shard reads whole buffers, well past its next task") {
  const Plan first = plan_reads(with_buffers_of_100(), range(0, 10), {range(10, 20)}, {});
  CHECK(ranges(first) == std::vector{range(0, 100), range(100, 200), range(200, 300)});
  CHECK(ranges(plan_reads(with_buffers_of_100(), range(10, 20), {range(20, 30)}, first)) == ranges(first));
}

TEST_CASE("a worker that takes a shard over starts on its task's own samples") {
  CHECK(plan_reads(with_buffers_of_100(), range(30, 40), {range(40, 50)}, {}).pieces.front().range ==
        range(30, 40));
}

TEST_CASE("a worker with no next task reads nothing more") {
  CHECK(ranges(plan_reads(with_buffers_of_100(), range(0, 110), {}, {})) ==
        std::vector{range(0, 100), range(100, 110)});
}

TEST_CASE("reading goes on into the next epoch, if there is one") {
  Setup setup = with_buffers_of_100();
  CHECK(plan_reads(setup, range(900, 910), {range(910, 920)}, {}).pieces.back().range == range(0, 100, 1));
  setup.config.train.epochs = 1;
  CHECK(plan_reads(setup, range(900, 910), {range(910, 920)}, {}).pieces.size() == 1);
}

TEST_CASE(
    "shards that take turns keep whole buffers, less what they have used, and look ahead in one order") {
  Setup setup = with_buffers_of_100();
  setup.config.merge.every = 1;
  setup.config.data.prefetch = 1;
  const auto other = [](int64_t first, int64_t last) {
    return SampleRange{{.shards = 2, .shard = 1}, {first, last}};
  };
  const Plan first = plan_reads(setup, range(0, 10), {other(0, 10), range(10, 20), other(10, 20)}, {});
  CHECK(ranges(first) == std::vector{range(0, 100), other(0, 100), range(100, 200), other(100, 200)});
  CHECK(first.budget_bytes == 300 * setup.train.sample_bytes());
  CHECK(ranges(plan_reads(setup, other(0, 10), {range(10, 20), other(10, 20)}, first)) ==
        std::vector{other(0, 100), range(10, 100), range(100, 200), other(100, 200)});
}

TEST_CASE("taking turns costs at most a gibibyte, and nothing without frequent merges") {
  Setup setup = setup_with({{1'000'000'000}}, 1023);
  setup.config.train.shards = 64;
  CHECK(buffer_budget(setup) == 768 << 20);
  setup.config.merge.every = 10;
  CHECK(buffer_budget(setup) == (768 + 1024) << 20);
}

TEST_CASE("validation is read ahead before the next epoch") {
  Setup setup = with_buffers_of_100();
  setup.valid = setup_with({{60}}).train;
  CHECK(ranges(plan_reads(setup, range(900, 910), {range(910, 920)}, {})) ==
        std::vector{range(900, 1000), SampleRange{{Split::valid, 0, 2, 0}, {0, 30}}, range(0, 100, 1)});
}

}  // namespace
}  // namespace shardtrain
