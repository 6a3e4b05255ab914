#include "loader/read_plan.hpp"
#include "tests/support/support.hpp"

namespace shardtrain {
namespace {

using Pieces = std::vector<Prefetcher::Piece>;

Setup with_buffers_of_100() {
  Setup setup = setup_with({{2000}});
  setup.config.data.buffer_samples = 100;
  return setup;
}

Stretch stretch(int64_t first, int64_t last, int epoch = 0) {
  return {{.epoch = epoch, .shards = 2}, {first, last}};
}

std::vector<Stretch> stretches(const Pieces& pieces) {
  std::vector<Stretch> all;
  for (const Prefetcher::Piece& piece : pieces) all.push_back(piece.stretch);
  return all;
}

TEST_CASE("a worker that keeps its shard reads whole buffers, well past its next task") {
  const Pieces first = plan_reads(with_buffers_of_100(), stretch(0, 10), {stretch(10, 20)}, {});
  CHECK(stretches(first) == std::vector{stretch(0, 100), stretch(100, 200), stretch(200, 300)});
  CHECK(stretches(plan_reads(with_buffers_of_100(), stretch(10, 20), {stretch(20, 30)}, first)) ==
        stretches(first));
}

TEST_CASE("a worker that takes a shard over starts on its task's own samples") {
  CHECK(plan_reads(with_buffers_of_100(), stretch(30, 40), {stretch(40, 50)}, {}).front().stretch ==
        stretch(30, 40));
}

TEST_CASE("a worker with no next task reads nothing more") {
  CHECK(stretches(plan_reads(with_buffers_of_100(), stretch(0, 110), {}, {})) ==
        std::vector{stretch(0, 100), stretch(100, 110)});
}

TEST_CASE("reading goes on into the next epoch, if there is one") {
  Setup setup = with_buffers_of_100();
  CHECK(plan_reads(setup, stretch(900, 910), {stretch(910, 920)}, {}).back().stretch == stretch(0, 100, 1));
  setup.config.train.epochs = 1;
  CHECK(plan_reads(setup, stretch(900, 910), {stretch(910, 920)}, {}).size() == 1);
}

}  // namespace
}  // namespace shardtrain
